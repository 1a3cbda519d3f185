"""Where an evaluation may be written."""

import re
from pathlib import Path

from fedchain.storage.outputs import require_replaceable

_START = re.compile(rb'\{\s*"k":\s*\d+,\s*"methods":')


def require_evaluation_output(path: Path) -> None:
    """Refuse a name that `Evaluation.write` would. Call it early, to do so before the work is done."""
    require_replaceable(path, "evaluation", _is_evaluation)


def _is_evaluation(path: Path) -> bool:
    with path.open("rb") as file:
        return _START.match(file.read(100)) is not None
