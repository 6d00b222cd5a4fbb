"""Find the fewest sizes from which every number of every recorded call follows.

A relation that held by chance only narrows the draft, while one that is missed gives the model arguments that it
cannot take. So little evidence is asked for, but a relation is kept only if it holds in every call.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from magicc.shapes.expr import evaluate, substitute, tidy
from magicc.shapes.fitting import solve_linear

Column = tuple[int, ...]  # one number's value in each distinct call

_SEARCHED_ROWS = 192
_MAX_COMBINED = 12  # of more sizes than this, only sums are looked for
_MAX_FACTOR = 1 << 16


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]  # by name, in the order of the arguments
    lists: tuple[tuple[str, ...], ...] = ()  # the columns that make up a list of ints
    layout: frozenset[str] = frozenset()  # strides and offsets, which follow from sizes and not the other way round
    ranks: Column = ()  # the rank of each call, if there are several
    world_size: int = 1


@dataclass
class Relations:
    sizes: dict[str, Column] = field(default_factory=dict)  # never negative
    expressions: dict[str, str] = field(default_factory=dict)  # for every column


def infer_relations(table: Table) -> Relations:
    count = len(next(iter(table.columns.values()), ()))
    rows = list(range(0, count, math.ceil(count / _SEARCHED_ROWS) or 1))
    while True:
        relations = _infer(table, rows)
        if (counterexample := _first_wrong(table, relations, count)) is None:
            return relations
        rows.append(counterexample)


def _infer(table: Table, rows: list[int]) -> Relations:
    columns = {name: tuple(column[row] for row in rows) for name, column in table.columns.items()}
    ranks = tuple(table.ranks[row] for row in rows) if table.ranks else ()
    listed = {name for names in table.lists for name in names}
    found, free = Relations(), dict[str, Column]()
    known: dict[Column, str] = {ranks: "rank"} if len(set(ranks)) > 1 else {}
    # Parts before their sums and products: so the items of lists, and then the smaller before the larger.
    for name in sorted(columns, key=lambda name: (name in table.layout, name not in listed, sum(columns[name]))):
        column = columns[name]
        expression = str(column[0]) if len(set(column)) == 1 else known.get(column)
        if expression is None:
            wholes = list(_of_lists(table, found.expressions, columns, ranks))
            # So that terms come in the order of the arguments.
            known = {each: known[each] for each in columns.values() if each in known} | known
            free = {each: free[each] for each in columns if each in free}
            expression = _rest_of_list(name, table, found.expressions, columns) or _express(column, known, free, wholes)
        if expression is None:
            shift = min(0, *table.columns[name])
            found.sizes[name] = tuple(value - shift for value in table.columns[name])
            free[name], expression = tuple(value - shift for value in column), tidy(f"{name} + {shift}")
            for smaller in [each for each in free if each not in listed and name not in table.layout]:
                if smaller != name and (quotient := _quotient(free[smaller], name, free[name])):
                    del free[smaller], found.sizes[smaller]
                    known = {key: substitute(text, {smaller: quotient}) for key, text in known.items()}
                    found.expressions = {
                        key: substitute(text, {smaller: quotient}) for key, text in found.expressions.items()
                    }
        found.expressions[name] = expression
        if len(set(column)) > 1:
            known.setdefault(column, expression)
    found.sizes = {name: found.sizes[name] for name in table.columns if name in found.sizes}
    return found


def _first_wrong(table: Table, relations: Relations, count: int) -> int | None:
    distinct = {(text, table.columns[name]) for name, text in relations.expressions.items()}
    for row in range(count):
        point = {name: column[row] for name, column in relations.sizes.items()}
        point |= {"rank": table.ranks[row]} if table.ranks else {}
        if any(evaluate(text, point) != column[row] for text, column in distinct):
            return row
    return None


def _of_lists(
    table: Table, expressions: Mapping[str, str], columns: Mapping[str, Column], ranks: Column
) -> Iterator[tuple[Column, str]]:
    for names in table.lists:
        if all(name in expressions for name in names):
            items, rows = [expressions[name] for name in names], list(zip(*map(columns.get, names), strict=True))
            yield tuple(map(sum, rows)), " + ".join(f"({item})" for item in items)
            if ranks and len(names) == table.world_size:
                own = "".join(f"{item} if rank == {rank} else " for rank, item in enumerate(items[:-1])) + items[-1]
                yield tuple(row[rank] for row, rank in zip(rows, ranks, strict=True)), own
            yield tuple(map(max, rows)), f"max({', '.join(items)})"
            yield tuple(map(math.prod, rows)), " * ".join(f"({item})" for item in items)


def _rest_of_list(name: str, table: Table, expressions: Mapping[str, str], columns: Mapping[str, Column]) -> str | None:
    """The last item of a list whose sum never changes."""
    for names in table.lists:
        others = [each for each in names if each != name]
        if name in names and all(each in expressions for each in others):
            totals = set(map(sum, zip(*map(columns.get, names), strict=True)))
            if len(totals) == 1:
                return tidy(" - ".join([str(totals.pop()), *(f"({expressions[each]})" for each in others)]))
    return None


def _express(
    column: Column, known: Mapping[Column, str], free: Mapping[str, Column], wholes: Sequence[tuple[Column, str]]
) -> str | None:
    bases = [*wholes, *known.items(), *_combinations(known)]
    candidates = itertools.chain(
        (text for base, text in bases if base == column),
        (_multiple(column, base, text) for base, text in bases),
        (_shifted(column, base, text) for base, text in [*wholes, *known.items()]),
        (_linear(column, each) for each in [free, *({text: base} for base, text in bases)]),
        (_rounded_up(column, base, text) for base, text in bases),
    )
    expression = next(filter(None, candidates), None)
    return expression and tidy(expression)


def _combinations(known: Mapping[Column, str]) -> Iterator[tuple[Column, str]]:
    if len(known) <= _MAX_COMBINED:
        for count in (2, 3):
            for group in itertools.combinations(known, count):
                rows, texts = list(zip(*group, strict=True)), [f"({known[column]})" for column in group]
                yield tuple(map(sum, rows)), " + ".join(texts)
                yield tuple(map(math.prod, rows)), " * ".join(texts)
        yield from ((tuple(value * value for value in base), f"({text}) * ({text})") for base, text in known.items())
        yield from ((tuple(max(value, 1) for value in base), f"max({text}, 1)") for base, text in known.items())


def _multiple(column: Column, base: Column, text: str) -> str | None:
    factor = max(column) // max(base) if max(base) > 0 else 0
    holds = len(set(base) - {0}) > 1 and all(value == factor * each for value, each in zip(column, base, strict=True))
    return f"{factor} * ({text})" if holds else None


def _shifted(column: Column, base: Column, text: str) -> str | None:
    gaps = {value - each for value, each in zip(column, base, strict=True)}
    return f"({text}) + {gaps.pop()}" if len(gaps) == 1 else None


def _rounded_up(column: Column, base: Column, text: str) -> str | None:
    step = math.gcd(*column)
    holds = step > 1 and len(set(base)) > 2 and column == tuple(-(-each // step) * step for each in base)
    return f"(({text}) + {step - 1}) // {step} * {step}" if holds else None


def _quotient(smaller: Column, name: str, column: Column) -> str | None:
    if len(set(smaller) - {0, 1}) >= 3:
        near = max(column) // max(smaller)
        for divisor in range(max(near - 1, 2), near + 3):
            for shift in (0, divisor - 1):
                if smaller == tuple((value + shift) // divisor for value in column):
                    return tidy(f"({name} + {shift}) // {divisor}")
    return None


def _linear(column: Column, bases: Mapping[str, Column]) -> str | None:
    """Whole multiples of the bases and a constant, if some call is left over to vouch for them."""
    if (exact := solve_linear(column, bases)) is None:
        return None
    factors = [int(factor) for factor in exact]
    if factors != exact or max(map(abs, factors[:-1])) > _MAX_FACTOR:
        return None
    terms = [f"{factor} * ({text})" for factor, text in zip(factors, bases, strict=False) if factor]
    return " + ".join([*terms, str(factors[-1])])
