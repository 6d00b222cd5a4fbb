"""Cut a part of the range into the classes that Dynamo usually compiles apart."""

from collections.abc import Iterator, Sequence

from magicc.config.records import Point
from magicc.shapes.expr import all_of, evaluate
from magicc.shapes.search import Search


def zero_one_classes(search: Search, guard_inputs: Sequence[str], within: str = "True") -> Iterator[str]:
    """Each combination of 0, 1 and anything else that the guard inputs take, the most general first.

    With collectives, each process has classes of its own.
    """
    for rank_condition in search.range.rank_conditions:
        yield from _classes(
            search, guard_inputs, within if rank_condition == "True" else all_of([within, rank_condition])
        )


def _classes(search: Search, guard_inputs: Sequence[str], within: str) -> Iterator[str]:
    if not guard_inputs:
        if search.any(within) is not None:
            yield within
        return
    head, *rest = guard_inputs
    for case in _cases(head):
        if search.any(narrower := all_of([within, case])) is not None:
            yield from _classes(search, rest, narrower)


def class_of(local_sizes: Point, guard_inputs: Sequence[str]) -> str:
    values = [evaluate(guard_input, local_sizes) for guard_input in guard_inputs]
    return all_of(
        _cases(guard_input)[{1: 1, 0: 2}.get(value, 0)] for guard_input, value in zip(guard_inputs, values, strict=True)
    )


def value_classes(search: Search, guard_input: str, within: str) -> Iterator[str]:
    """One class for each value of the guard input, the largest request first."""
    taken: list[str] = []
    point = search.largest(within)
    while point is not None:
        value = evaluate(guard_input, search.range.scope(point))
        yield all_of([within, f"{guard_input} == {value}"])
        taken.append(f"{guard_input} != {value}")
        point = search.smallest(within, *taken)


def _cases(guard_input: str) -> tuple[str, str, str]:
    return f"({guard_input}) > 1 or ({guard_input}) < 0", f"({guard_input}) == 1", f"({guard_input}) == 0"
