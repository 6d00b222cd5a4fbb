"""Whether a tensor's error is of the order of eager's own, both measured against a more precise reference."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

# How many times eager's error is allowed. A small group gets more, since its error is a small sample.
_WHOLE_FACTOR = 2.0
_LINE_FACTOR = 3.0
_ELEMENT_FACTOR = 8.0
_SMALL_SAMPLE = 4.0
_TAIL_FACTOR = 2.0  # times eager's worst group: its errors may have a heavy tail, as with a router's near ties
_SHORTEST_LINE = 32
_BLOCK = 1 << 22  # elements at a time, so that judging needs little memory
_MASK_RATIO = 64
_GROSS = 0.5


@dataclass(frozen=True)
class Excess:
    """The group of elements whose error is furthest over what rounding explains, or nearest to it."""

    ratio: float  # over 1 is too much
    where: str
    error: float  # root mean squares, like the next two
    noise: float  # eager's own error
    size: float  # of the reference's values


@dataclass(frozen=True)
class Errors:
    worst: Excess
    whole: Excess

    @property
    def is_rounding(self) -> bool:
        return self.worst.ratio <= 1

    @property
    def is_blind(self) -> bool:
        """Whether a tensor of zeros would have passed too."""
        return self.whole.noise > 0 and _WHOLE_FACTOR * self.whole.noise >= self.whole.size


def measure_errors(
    got: torch.Tensor, samples: Sequence[torch.Tensor], reference: torch.Tensor, eps: float, slack: float
) -> Errors:
    """`samples` are eager's result and any others with errors like it. An error of `eps` times the values is always
    allowed, and so is a difference from eager of `slack` in an element.

    The whole tensor shows a small fault that is everywhere. Rows, columns and elements show one that is local.
    """
    table = _Rows(got, samples, reference, slack)
    by_row, by_column = [], []
    for block in table.blocks():
        squares = block.square()
        by_row.append(squares.mean(2))
        by_column.append(squares.sum(1))
    rows, columns = torch.cat(by_row, 1), torch.stack(by_column).sum(0) / table.rows
    whole = rows.mean(1, keepdim=True).sqrt()
    rows, columns = rows.sqrt(), columns.sqrt()
    relative = max(eps / _WHOLE_FACTOR, _quotient(whole[_NOISE:].max(), whole[_SIZE]))

    def judge(name: str, groups: torch.Tensor, factor: float, count: int) -> Excess:
        error, size, noise = groups[_ERROR], groups[_SIZE], groups[_NOISE:].amax(0)
        allowed = (factor + _SMALL_SAMPLE / math.sqrt(count)) * torch.maximum(noise, relative * size)
        tail = (_quotient(noise, size) * size).clamp(max=noise.max())
        return _worst(name, error, torch.maximum(allowed, _TAIL_FACTOR * tail), noise, size)

    overall = judge("over all elements", whole, _WHOLE_FACTOR, got.numel())
    found = [overall, _judge_elements(table, rows, columns, whole, relative)]
    if table.rows > 1:
        found.append(judge("in row {}", rows, _LINE_FACTOR, table.columns))
    if table.rows >= _SHORTEST_LINE:
        found.append(judge("in column {}", columns, _LINE_FACTOR, table.rows))
    # The widest group that fails says most about the fault.
    return Errors(overall if overall.ratio > 1 else max(found, key=lambda each: each.ratio), overall)


def _judge_elements(
    table: "_Rows", rows: torch.Tensor, columns: torch.Tensor, whole: torch.Tensor, relative: float
) -> Excess:
    """An element's error is expected to be like that of its row, and larger where its column's or its value is."""
    row_noise = torch.maximum(rows[_NOISE:].amax(0), relative * rows[_SIZE])
    column_share = (columns[_NOISE:].amax(0) / whole[_NOISE:].max()).nan_to_num(1, 1).clamp(min=1)
    if table.rows < _SHORTEST_LINE:
        column_share = torch.ones_like(column_share)
    start, tail, found = 0, 0.0, []
    for block in table.blocks():
        error, size, noise = block[_ERROR], block[_SIZE], block[_NOISE:].amax(0)
        usual = torch.maximum(row_noise[start : start + len(error), None] * column_share, relative * size)
        tail = max(tail, _quotient(noise, usual))
        found.append(_worst("at element {}", error, torch.maximum(usual, noise), noise, size, start * table.columns))
        start += len(error)
    worst = max(found, key=lambda each: each.ratio)
    ratio = worst.ratio / max(_ELEMENT_FACTOR, _TAIL_FACTOR * tail)
    return Excess(ratio, worst.where, worst.error, worst.noise, worst.size)


def _worst(
    name: str, error: torch.Tensor, allowed: torch.Tensor, noise: torch.Tensor, size: torch.Tensor, offset: int = 0
) -> Excess:
    ratios = torch.where(error == 0, 0, error / allowed).nan_to_num(math.inf, math.inf).flatten()
    at = int(ratios.argmax())
    values = (float(each.flatten()[at]) for each in (error, noise, size))
    return Excess(float(ratios[at]), name.format(offset + at), *values)


def _quotient(above: torch.Tensor, below: torch.Tensor) -> float:
    """The largest quotient that is defined."""
    return float((above / below).nan_to_num(0, 0).max())


_ERROR, _SIZE, _NOISE = range(3)  # the layers of a block. There is one of noise for each sample


class _Rows:
    """The tensors as rows, along their last dimensions."""

    def __init__(self, got: torch.Tensor, samples: Sequence[torch.Tensor], reference: torch.Tensor, slack: float):
        lengths = [math.prod(got.shape[at:]) for at in reversed(range(got.dim()))]
        self.columns = next((length for length in lengths if length >= _SHORTEST_LINE), got.numel())
        self._tensors = [each.reshape(-1) for each in (got, reference, *samples)]
        if self.columns > _BLOCK:
            self.columns = 4096
            self._tensors = [torch.nn.functional.pad(each, (0, -got.numel() % 4096)) for each in self._tensors]
        self.rows = self._tensors[0].numel() // self.columns
        self._slack = slack
        # What is at the end of its dtype's range is a mask's way to say infinity.
        limit = torch.finfo(got.dtype if got.is_floating_point() else torch.float32).max
        self._limit = 0.99 * (limit if got.dtype == torch.float64 else min(limit, torch.finfo(torch.bfloat16).max))
        self._largest_in_doubt = max(
            float(torch.where(mine == eager, 0, torch.maximum(mine.abs(), eager.abs())).nan_to_num(0, 0).max())
            for mine, _, eager, *_ in self._pieces()
        )

    def _pieces(self) -> Iterator[list[torch.Tensor]]:
        step = max(1, _BLOCK // self.columns) * self.columns
        for start in range(0, self.rows * self.columns, step):
            pieces = (each[start : start + step].view(-1, self.columns).double() for each in self._tensors)
            yield [torch.where(each.abs() >= self._limit, each * math.inf, each) for each in pieces]

    def blocks(self) -> Iterator[torch.Tensor]:
        """The magnitudes of the error, the reference and each sample's error."""
        for got, reference, *samples in self._pieces():
            eager = samples[0]
            same = (got == eager) | (got.isnan() & eager.isnan())
            # Huge values on which both agree, such as a mask's, must not pass for the scale of the others.
            is_mask = same & ~(torch.maximum(eager.abs(), reference.abs()) <= _MASK_RATIO * self._largest_in_doubt)
            reference = torch.where(reference.isfinite() | (got == reference), reference, eager)
            is_close = same | (got == reference) | ((got - eager).abs() <= self._slack)
            error = torch.where(is_close, 0, (got - reference).abs().nan_to_num(math.inf, math.inf))
            others = [each.abs().nan_to_num(0, 0) for each in (reference, *(each - reference for each in samples))]
            yield torch.stack([error, *others]).masked_fill_(is_mask, 0)


def is_gross(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether the whole or a row is off by half its size, which no usable model's rounding explains."""
    table = _Rows(got, [expected], expected, slack=0)
    rows = torch.cat([block.square().mean(2) for block in table.blocks()], 1)
    return bool((rows[_ERROR] > _GROSS**2 * torch.maximum(rows[_SIZE], rows[_SIZE].mean())).any())
