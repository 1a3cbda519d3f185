"""The settings of a run, as a user gives them and as terminals read them from its manifest."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Literal, Self, get_type_hints

import msgspec
from msgspec import Meta

from fedchain.errors import InputError
from fedchain.protocol import limits
from fedchain.protocol.manifest import Manifest, Positive, VoteMode
from fedchain.protocol.votes import LARGEST_GROUP

Rule = Literal["carry", "sign"]
Rate = Annotated[float, Meta(gt=0, le=100)]
Steps = Annotated[int, Meta(ge=1, le=10_000)]
BatchSize = Annotated[int, Meta(ge=1, le=1_000_000)]
Decay = Annotated[float, Meta(ge=0, le=100)]
Theta = Annotated[float, Meta(gt=0, le=20)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each is the flag of the same name. None leaves the choice to fedchain."""

    rounds: Annotated[int, Meta(ge=1, le=limits.UPDATES)] | None = None
    """Updates of the model. Void rounds come on top."""
    cohort: Positive | None = None
    """Terminals in a round, in whole groups."""
    group_size: Annotated[int, Meta(ge=1, le=LARGEST_GROUP)] | None = None
    votes: VoteMode = "masked"
    rule: Rule = "carry"
    local_steps: Steps | None = None
    batch_size: BatchSize | None = None
    lr: Rate | None = None
    """The coordinator's learning rate at the first update. It falls linearly to 0."""
    local_lr: Rate | None = None
    theta: Theta | None = None
    """What one vote of the `carry` rule stands for."""
    weight_decay: Decay | None = None
    """Under `carry`, each update also shrinks the weights by this times the coordinator's learning rate."""
    seed: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    deadline: Positive = 60
    patience: Positive = 10
    max_lag: Positive = 512

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(Settings, include_extras=True).items():
            try:
                msgspec.convert(value := getattr(self, name), kind)
            except msgspec.ValidationError as error:
                raise InputError(f"`Settings({name}=)` cannot be {value!r} ({error}). Give another value.") from error

    def with_defaults(self, **defaults: float) -> Self:
        """Fill in the settings that are still None."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Recipe:
    """How terminals are asked to form their votes."""

    rule: Rule
    local_steps: Steps
    batch_size: BatchSize
    lr: Rate
    local_lr: Rate
    theta: Theta
    weight_decay: Decay = 0.0

    @classmethod
    def of(cls, settings: Settings) -> "Recipe":
        settings = settings.with_defaults(
            local_steps=1, batch_size=128, lr=0.02, local_lr=0.01, theta=4.0, weight_decay=0.0
        )
        return msgspec.convert(
            asdict(settings) | ({"theta": 1.0, "weight_decay": 0.0} if settings.rule == "sign" else {}), cls
        )

    @classmethod
    def read(cls, manifest: Manifest) -> "Recipe":
        try:
            return msgspec.convert(manifest.settings, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"This fedchain cannot train by the run's settings ({error}). Use the version that opened the run."
            ) from error

    def written(self) -> dict[str, str]:
        return {name: str(value) for name, value in asdict(self).items()}
