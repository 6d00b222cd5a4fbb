"""Say a condition the way a person would, in words that mean the same everywhere in the range."""

import re
from collections.abc import Iterator, Sequence

from magicc.config.records import Point
from magicc.shapes.expr import all_of, comparisons, conjuncts, evaluate, names_in, tidy
from magicc.shapes.search import Search

_PLAIN_BOUND = re.compile(r"\w+ (==|[<>]=) ([2-9]|\d\d+)")


def phrase(search: Search, conditions: Sequence[str], example: Point) -> str:
    """The shortest of several candidates that the solver finds equivalent. `example` meets the conditions."""
    parts = search.essential([part for condition in conditions for part in conjuncts(condition)])
    whole = all_of(parts)
    if all(map(_PLAIN_BOUND.fullmatch, parts)):
        return whole
    names = [name for name in (*search.range.names, "cp", "rank") if name in names_in(whole)]
    box = [bound for name in names for bound in _bounds(search, name, whole)]
    for extra in _extras(whole, names, search.range.local_sizes(example)):
        if search.equivalent(all_of([*box, *extra]), whole):
            return all_of(search.essential([*extra, *box]))
    return whole


def plain_source(source: str) -> str:
    """`x.size(0)` for Dynamo's `L['x'].size()[0]`."""
    source = re.sub(r"\b[LG]\['([^']+)'\]", r"\1", source)
    source = re.sub(r"\._(?:modules|buffers|parameters)\['(\w+)'\]", r".\1", source)
    return re.sub(r"\.(size|stride)\(\)\[(\d+)\]", r".\1(\2)", source)


def _bounds(search: Search, name: str, condition: str) -> list[str]:
    """The bounds that the condition puts on one size, beyond those of the range."""
    (low, high), (least, most) = (_extent(search, name, each) for each in (condition, "True"))
    if low == high:
        return [f"{name} == {low}"] if least != most else []
    bounds = {f"{name} >= {low}": low > least, f"{name} <= {high}": high < most}
    return [bound for bound, narrows in bounds.items() if narrows]


def _extent(search: Search, name: str, condition: str) -> tuple[int, int]:
    low, high = (search.range.local_sizes(point)[name] for point in search.extremes(name, condition))
    return low, high


def _extras(condition: str, names: list[str], example: Point) -> Iterator[list[str]]:
    """What to add to plain bounds, the simplest first."""
    yield []
    numbers = sorted({int(number) for number in re.findall(r"\b\d+\b", condition)})
    for name in names:
        yield from ([f"{name} == {other}"] for other in names if other > name and example[name] == example[other])
        yield from ([f"{name} != {number}"] for number in numbers[:4])
        yield from ([f"{name} % {number} == {example[name] % number}"] for number in numbers[-4:] if number > 1)
    for left, sign, right in comparisons(condition):
        if evaluate(part := tidy(f"{left} {sign} {right}"), example) and len(part) < len(condition):
            yield [part]
