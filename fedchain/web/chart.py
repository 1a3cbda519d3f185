"""Who took part in which round, as one small picture however long the run or its roster."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fedchain.provenance.turns import Round

LEGEND = {"Not drawn": "#eef1f4", "Counted": "#4a8cc7", "No vote": "#f0a92e", "Voted, not counted": "#7a1230"}
"""From least to most notable, and from light to dark enough to tell apart in grey print."""
_MOST_COLUMNS, _MOST_ROWS = 300, 200


@dataclass(frozen=True)
class Chart:
    uri: str
    merged: bool
    """Whether a cell stands for several rounds or terminals, and shows the most notable of them."""


def participation_chart(rounds: Sequence[Round], terminals: int) -> Chart:
    cells = np.zeros((min(terminals, _MOST_ROWS), min(len(rounds), _MOST_COLUMNS)), np.uint8)
    height, width = cells.shape
    for index, round in enumerate(rounds):
        column = cells[:, index * width // len(rounds)]
        for level, members in enumerate((round.voters, round.absent, round.uncounted), 1):
            np.maximum.at(column, np.array(members, np.int64) * height // terminals, level)
    picture = Image.fromarray(cells)
    picture.putpalette(bytes.fromhex("".join(colour[1:] for colour in LEGEND.values())))
    picture.save(file := io.BytesIO(), "PNG")
    uri = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return Chart(uri, cells.size < terminals * len(rounds))
