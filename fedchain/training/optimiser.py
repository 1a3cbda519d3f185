"""Adam whose step touches only the rows of a table that the batch used."""

import msgspec
import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS = 0.9, 0.99
_EPSILON = 1e-12
_ROW_FLOOR = 0.2
"""The share of a table's mean square that is added to each row's. Without it, a terminal would push an item that
it never sold down at full strength."""


class Moments(msgspec.Struct):
    """What the optimiser keeps between turns."""

    steps: int = 0
    dense: dict[int, bytearray] = {}
    """By tensor, its first and second moments as bfloat16."""
    rows: dict[int, bytearray] = {}
    """By table, the second moment of each row."""


class LazyAdam:
    """A dense gradient gets an ordinary Adam step. A sparse one moves its own rows alone, with no momentum and one
    second moment for each row. So a step costs the same however many rows the table has.
    """

    def __init__(self, tensors: list[Tensor], moments: Moments) -> None:
        self._tensors, self._device = tensors, tensors[0].device
        self._steps = self._began = moments.steps
        self._dense = {i: self._unpacked(data).view(2, *tensors[i].shape) for i, data in moments.dense.items()}
        self._rows = {i: self._unpacked(data) for i, data in moments.rows.items()}
        self._touched: dict[int, Tensor] = {}
        """For each row, the step of this turn at which its second moment was last brought up to date."""

    def step(self, gradients: list[Tensor], lr: float, row_pace: float = 1.0) -> None:
        """`row_pace` is the learning rate of sparse gradients over that of dense ones."""
        dense = [i for i, gradient in enumerate(gradients) if not gradient.is_sparse]
        for i in set(dense).difference(self._dense):
            self._dense[i] = self._tensors[i].new_zeros(2, *self._tensors[i].shape)
        # The function, not the class: building one of torch's optimisers imports its compiler, which takes a second.
        adam(
            [self._tensors[i] for i in dense],
            [gradients[i].contiguous() for i in dense],
            [self._dense[i][0] for i in dense],
            [self._dense[i][1] for i in dense],
            [],
            list(torch.full((len(dense),), float(self._steps), device=self._device)) if dense else [],
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=lr,
            weight_decay=0,
            eps=_EPSILON,
            maximize=False,
        )
        self._steps += 1
        for i, gradient in enumerate(gradients):
            if gradient.is_sparse:
                self._step_rows(i, _coalesced(gradient), lr * row_pace)

    def moments(self) -> Moments:
        rows = {i: squares * self._faded(self._touched.get(i, 0)) for i, squares in self._rows.items()}
        return Moments(self._steps, *({i: _packed(t) for i, t in kind.items()} for kind in (self._dense, rows)))

    def _step_rows(self, i: int, gradient: Tensor, lr: float) -> None:
        table, rows = self._tensors[i].view(-1, gradient.values().shape[1:].numel()), gradient.indices()[0]
        for indices, length in zip(gradient.indices()[1:], gradient.shape[1:], strict=False):
            rows = rows * length + indices  # A gradient that is sparse in several dimensions has shorter rows.
        values = gradient.values().reshape(len(rows), table.shape[1])
        if i not in self._touched:
            self._touched[i] = table.new_zeros(len(table))
            self._rows.setdefault(i, table.new_zeros(len(table)))
        squares = self._rows[i].index_select(0, rows).mul_(self._faded(self._touched[i].index_select(0, rows)))
        latest = torch.linalg.vector_norm(values, dim=1).square_().div_(table.shape[1])
        squares.add_(latest, alpha=1 - BETAS[1])
        self._rows[i].index_copy_(0, rows, squares)
        self._touched[i].index_fill_(0, rows, self._steps - self._began)
        squares.div_(1 - BETAS[1] ** self._steps).add_(latest.sum(), alpha=_ROW_FLOOR / len(table))
        table.index_add_(0, rows, values * (-lr / squares.sqrt_().add_(_EPSILON))[:, None])

    def _faded(self, touched: Tensor | float) -> Tensor | float:
        """What is left of a second moment after the steps that passed its row by."""
        return BETAS[1] ** (self._steps - self._began - touched)

    def _unpacked(self, data: bytearray) -> Tensor:
        halves = torch.frombuffer(data, dtype=torch.bfloat16) if data else torch.zeros(0)
        return halves.to(self._device, torch.float32)


def _packed(values: Tensor) -> bytearray:
    return bytearray(values.bfloat16().cpu().view(torch.int16).numpy().data)


def _coalesced(gradient: Tensor) -> Tensor:
    """torch sorts and copies even where the rows ascend already, as those of the recommender do."""
    rows = gradient._indices()
    if rows.is_cpu and len(rows) == 1 and bool((rows[0, 1:] > rows[0, :-1]).all()):
        return torch.sparse_coo_tensor(
            rows, gradient._values(), gradient.shape, is_coalesced=True, check_invariants=False
        )
    return gradient.coalesce()
