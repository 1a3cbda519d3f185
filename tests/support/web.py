"""A real `fedchain serve` process, and text that must never become markup."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

MARKUP = "<img src=x onerror=window.hacked=1><b>&amp;"


@contextmanager
def serving(model, home, *flags, token=""):
    command = [sys.executable, "-m", "fedchain", "serve", model, "--home", home, "--port", 0, "--json", *flags]
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | {"FEDCHAIN_TOKEN": token}
    ) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()
    assert process.returncode == 0
