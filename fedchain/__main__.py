"""`python -m fedchain`."""

from fedchain.cli import main

raise SystemExit(main())
