"""The suites of speed.py."""
