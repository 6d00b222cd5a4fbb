"""Cut a part of the range into the classes that Dynamo usually compiles apart."""

from collections.abc import Iterator, Sequence

from magicc.config.records import Point
from magicc.shapes.expr import all_of, evaluate
from magicc.shapes.search import Search


def zero_one_classes(search: Search, quantities: Sequence[str], within: str = "True") -> Iterator[str]:
    """Each combination of 0, 1 and anything else that the quantities take, the most general first.

    With collectives, each process has classes of its own.
    """
    for seat in search.range.seats:
        yield from _classes(search, quantities, within if seat == "True" else all_of([within, seat]))


def _classes(search: Search, quantities: Sequence[str], within: str) -> Iterator[str]:
    if not quantities:
        if search.any(within) is not None:
            yield within
        return
    head, *rest = quantities
    for case in _cases(head):
        if search.any(narrower := all_of([within, case])) is not None:
            yield from _classes(search, rest, narrower)


def class_of(shares: Point, quantities: Sequence[str]) -> str:
    values = [evaluate(quantity, shares) for quantity in quantities]
    return all_of(
        _cases(quantity)[{1: 1, 0: 2}.get(value, 0)] for quantity, value in zip(quantities, values, strict=True)
    )


def value_classes(search: Search, quantity: str, within: str) -> Iterator[str]:
    """One class for each value of the quantity, the largest request first."""
    taken: list[str] = []
    point = search.largest(within)
    while point is not None:
        value = evaluate(quantity, search.range.scope(point))
        yield all_of([within, f"{quantity} == {value}"])
        taken.append(f"{quantity} != {value}")
        point = search.smallest(within, *taken)


def _cases(quantity: str) -> tuple[str, str, str]:
    return f"({quantity}) > 1 or ({quantity}) < 0", f"({quantity}) == 1", f"({quantity}) == 0"
