"""What a run pins about its recommender: the catalogue and the network's configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from msgspec import Meta

from fedchain.errors import InputError
from fedchain.protocol.encoding import Document, Malformed, decode, encode
from fedchain.recommender.network import Network

CONFIG_FILE, CATALOGUE_FILE = "config.json", "catalogue.json"


class Config(Document, frozen=True):
    model: Literal["history-encoder"] = "history-encoder"
    dimensions: Annotated[int, Meta(ge=1, le=1024)] = 64
    dropout: Annotated[int, Meta(ge=0, lt=100)] = 30
    """Per cent."""


@dataclass(frozen=True)
class Design:
    catalogue: list[str]
    """Item ids, sorted."""
    config: Config

    @classmethod
    def read(cls, files: Mapping[str, bytes]) -> "Design":
        try:
            return cls(decode(files[CATALOGUE_FILE], list[str]), decode(files[CONFIG_FILE], Config))
        except (KeyError, Malformed) as error:
            raise InputError(
                f"This run's model is not a recommender that this fedchain knows ({error}). "
                "Use the code that opened the run."
            ) from error

    def files(self) -> dict[str, bytes]:
        return {CATALOGUE_FILE: encode(self.catalogue), CONFIG_FILE: encode(self.config)}

    def network(self, seed: int = 0) -> Network:
        with torch.random.fork_rng(devices=()):
            torch.manual_seed(seed)
            return Network(len(self.catalogue), self.config.dimensions)
