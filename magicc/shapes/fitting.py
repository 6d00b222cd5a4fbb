"""Find the expression over the sizes that gives a number at every sample, such as `(height // 4) * (width // 4)`.

A fit is a hypothesis. The caller must hold it against samples that it was not made from, and sample its `gaps`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from magicc.shapes.expr import all_of, evaluate, holds, negate, tidy
from magicc.shapes.point import Point

Column = tuple[int, ...]

_MAX_PIECES = 10
_MAX_BASES = 48
_MAX_FACTORS = 5
_MAX_DENOMINATOR = 4096
_STRIDES = (2, 3, 4, 8, 14, 16, 32, 64)  # of patches, poolings and tiles


@dataclass(frozen=True)
class Fit:
    expression: str
    gaps: tuple[str, ...] = ()  # where another expression that fits as well would differ


def fit(rows: Sequence[Point], values: Sequence[int], known: Sequence[str] = (), pieces: bool = True) -> Fit | None:
    """`known` expressions are tried as parts. With `pieces`, the answer may choose among several by thresholds."""
    if len(set(values)) == 1:
        return Fit(str(values[0]))
    distinct = {tuple(row.items()): value for row, value in zip(rows, values, strict=True)}
    if any(distinct[tuple(row.items())] != value for row, value in zip(rows, values, strict=True)):
        return None
    table = _Table.of([dict(row) for row in distinct], tuple(distinct.values()), known)
    found = _plain(table) or next(filter(None, _other_forms(table)), None)
    if found is None and pieces:
        found = _by_thresholds(table)
    return found and Fit(tidy(found.expression), found.gaps)


@dataclass(frozen=True)
class _Table:
    rows: tuple[Point, ...]
    values: Column
    sizes: dict[str, Column]
    bases: dict[str, Column]  # the sizes, the known expressions, and then sums and products of sizes

    @classmethod
    def of(cls, rows: list[Point], values: Column, known: Sequence[str]) -> "_Table":
        names = [name for name in rows[0] if len({row[name] for row in rows}) > 1]
        groups = [group for count in (2, 3, 4) for group in itertools.combinations(names, count)]
        combined = [sign.join(group) for group in groups for sign in (" * ", " + ")]
        bases: dict[Column, str] = {}
        for text in [*names, *known, *[*combined, *(f"{name} * {name}" for name in names)][:_MAX_BASES]]:
            try:
                bases.setdefault(tuple(evaluate(text, row) for row in rows), text)
            except (ArithmeticError, NameError):
                continue
        columns = {text: column for column, text in bases.items() if len(set(column)) > 1}
        return cls(tuple(rows), values, {name: columns[name] for name in names if name in columns}, columns)

    def where(self, kept: Sequence[bool]) -> "_Table":
        def cut(columns: dict[str, Column]) -> dict[str, Column]:
            parts = {text: tuple(itertools.compress(column, kept)) for text, column in columns.items()}
            return {text: column for text, column in parts.items() if len(set(column)) > 1}

        rows, values = tuple(itertools.compress(self.rows, kept)), tuple(itertools.compress(self.values, kept))
        return _Table(rows, values, cut(self.sizes), cut(self.bases))


Form = Callable[[_Table], Fit | None]


def _constant(table: _Table) -> Fit | None:
    return Fit(str(table.values[0])) if len(set(table.values)) == 1 else None


def _plain(table: _Table) -> Fit | None:
    """The forms that are cheap enough to try on every piece."""
    values, bases = table.values, table.bases
    forms = itertools.chain(
        [_constant(table)],
        (Fit(text) for text, column in bases.items() if column == values),
        (linear(values, {text: column}) for text, column in bases.items() if _is_line(column, values)),
        (linear(values, sizes) for sizes in [table.sizes]),
        (_in_steps(values, text, column) for text, column in bases.items()),
    )
    return next(filter(None, forms), None)


def _is_line(base: Column, values: Column) -> bool:
    (low, at_low), (high, at_high) = min(zip(base, values, strict=True)), max(zip(base, values, strict=True))
    pairs = zip(base, values, strict=True)
    return all((value - at_low) * (high - low) == (each - low) * (at_high - at_low) for each, value in pairs)


def _other_forms(table: _Table) -> Iterator[Fit | None]:
    values, sizes, bases = table.values, table.sizes, table.bases
    yield from (_remainder(values, text, column) for text, column in sizes.items())
    yield from (_power_of_two(values, text, column) for text, column in bases.items())
    factors = _factors(table)
    yield _product(values, factors)
    yield from (linear(values, sizes | {text: column}) for text, column in bases.items() if text not in sizes)
    for name, column in sizes.items():  # such as an image's patches and a text's tokens
        rest = _product(tuple(value - each for value, each in zip(values, column, strict=True)), factors)
        yield rest and Fit(f"{rest.expression} + {name}")
    for extra in range(1, 9):  # such as patches and a class token
        rest = _product(tuple(value - extra for value in values), factors)
        yield rest and Fit(f"{rest.expression} + {extra}")


def solve_linear(values: Column, bases: Mapping[str, Column]) -> list[Fraction] | None:
    """The factor of each base and then a constant, if some sample is left over to vouch for them."""
    unknowns = len(bases) + 1
    equations = list(dict.fromkeys(zip(*bases.values(), itertools.repeat(1), values)))
    if not bases or len(equations) <= unknowns:
        return None
    solved: dict[int, list[Fraction]] = {}
    for equation in equations:
        row = [Fraction(value) for value in equation]
        for at, other in solved.items():
            row = _cancelled(row, other, at)
        pivot = next((at for at, value in enumerate(row) if value), None)
        if pivot == unknowns:
            return None
        if pivot is not None:
            row = [value / row[pivot] for value in row]
            solved = {at: _cancelled(other, row, pivot) for at, other in solved.items()} | {pivot: row}
        if len(solved) == unknowns:
            break
    exact = [solved[at][-1] if at in solved else Fraction(0) for at in range(unknowns)]
    denominator = math.lcm(*(factor.denominator for factor in exact))
    whole = [int(factor * denominator) for factor in exact]
    is_wrong = any(sum(map(int.__mul__, whole, equation)) != denominator * equation[-1] for equation in equations)
    return None if is_wrong else exact


def linear(values: Column, bases: dict[str, Column]) -> Fit | None:
    """Multiples of the bases and a constant, over one denominator."""
    if (exact := solve_linear(values, bases)) is None:
        return None
    denominator = math.lcm(*(factor.denominator for factor in exact))
    if denominator > _MAX_DENOMINATOR:
        return None
    factors = [int(factor * denominator) for factor in exact]
    terms = [f"{factor} * ({text})" for factor, text in zip(factors, bases, strict=False) if factor]
    total = " + ".join([*terms, str(factors[-1])])
    return Fit(total if denominator == 1 else f"({total}) // {denominator}")


def _cancelled(row: list[Fraction], other: list[Fraction], at: int) -> list[Fraction]:
    return [value - row[at] * each for value, each in zip(row, other, strict=True)] if row[at] else row


def _in_steps(values: Column, text: str, base: Column) -> Fit | None:
    """`height * ((base + shift) // width) + offset`, as for a convolution's output or a padded length."""
    if len(set(values)) < 3 or len(set(base)) < 5:
        return None
    height = math.gcd(*(value - values[0] for value in values))
    offset = values[0] % height
    steps = [(value - offset) // height for value in values]
    span, rise = max(base) - min(base), max(steps) - min(steps)
    ordered = [value for _, value in sorted(zip(base, values, strict=True))]
    if ordered != sorted(ordered):
        return None
    widths = range(max(2, span // (rise + 1)), span // (rise - 1) + 1)
    fitting = []
    for width in sorted(widths[:_MAX_DENOMINATOR], key=lambda width: (width != height, -(width & -width))):
        lags = [width * step - each for step, each in zip(steps, base, strict=True)]
        if shifts := range(max(lags), min(lags) + width):
            usual = min(shifts, key=lambda shift: shift % width not in (0, width - 1))
            fitting += [f"(({text}) + {shift}) // {width}" for shift in (usual, shifts[0], shifts[-1])]
    if not fitting:
        return None
    best, *others = list(dict.fromkeys(fitting))[:9]
    return Fit(f"{height} * ({best}) + {offset}", tuple(f"{best} != {other}" for other in others))


def _remainder(values: Column, text: str, base: Column) -> Fit | None:
    """What is left over from whole tiles, or is missing from the last."""
    for sign in (1, -1):
        modulus = math.gcd(*(sign * each - value for each, value in zip(base, values, strict=True)))
        if len(set(values)) > 2 and modulus > 1 and max(values) - min(values) < modulus:
            least = 0 if max(values) < modulus else 1
            if least <= min(values) and max(values) < modulus + least:
                return Fit(f"({sign} * ({text}) - {least}) % {modulus} + {least}")
    return None


def _power_of_two(values: Column, text: str, base: Column) -> Fit | None:
    """Padded up to the next one, between a smallest and a largest bucket."""
    low, high = min(values), max(values)
    padded = tuple(min(high, max(low, 1 << max(each - 1, 0).bit_length())) for each in base)
    if len(set(values)) < 4 or padded != values or low & (low - 1):
        return None
    buckets = [1 << power for power in range(high.bit_length()) if low <= 1 << power < high]
    return Fit("".join(f"{bucket} if ({text}) <= {bucket} else " for bucket in buckets) + str(high))


def _factors(table: _Table) -> dict[str, Column]:
    """What a product may be made of."""
    factors = dict(table.bases)
    for text, column in table.bases.items():
        if 0 in column:  # strides take an empty dimension as 1
            factors[f"max({text}, 1)"] = tuple(max(value, 1) for value in column)
    for (name, column), stride in itertools.product(table.sizes.items(), _STRIDES):
        for shift in (0, stride - 1):
            factors[f"({name} + {shift}) // {stride}"] = tuple((value + shift) // stride for value in column)
    plainest = {column: text for text, column in reversed(factors.items())}
    return {text: column for text, column in factors.items() if plainest[column] == text and len(set(column)) > 1}


def _product(values: Column, factors: dict[str, Column]) -> Fit | None:
    """Divide out factors until a constant is left. A row in which a factor is 0 says nothing of the others."""
    return _divided(dict(enumerate(values)), factors, _MAX_FACTORS) if len(set(values)) > 3 else None


def _divided(left: dict[int, int], factors: dict[str, Column], depth: int) -> Fit | None:
    if len(set(left.values())) == 1:
        return Fit(str(next(iter(left.values())))) if len(left) > 4 else None
    dividing = {
        text: column
        for text, column in factors.items()
        if all(value % column[row] == 0 if column[row] else value == 0 for row, value in left.items())
        and len({column[row] for row in left}) > 1
    }
    for text in sorted(dividing, key=lambda text: -len(set(dividing[text])))[: 3 if depth else 0]:
        column = dividing[text]
        quotients = {row: value // column[row] for row, value in left.items() if column[row]}
        if rest := _divided(quotients, dividing, depth - 1):
            return Fit(f"({text}) * ({rest.expression})")
    return None


@dataclass(frozen=True)
class _Piece:
    when: str
    rows: tuple[bool, ...]
    fit: Fit
    cut: str | None = None  # the expression that its threshold is on


def _by_thresholds(table: _Table) -> Fit | None:
    """The answer with the fewest pieces. Thresholds on a sum or a product can mimic those on sizes, but need more."""
    for form in (_constant, _plain):
        answers = [_in_pieces(table, form, cuts, _MAX_PIECES) for cuts in (list(table.sizes), list(table.bases))]
        if best := min(filter(None, answers), key=lambda answer: answer.expression.count(" if "), default=None):
            return best
    return None


def _in_pieces(table: _Table, form: Form, cuts: Sequence[str], most: int) -> Fit | None:
    """Cut off the largest piece that one form fits, and go on with the rest."""
    if whole := form(table):
        return whole
    if most == 1 or (form is _constant and len(set(table.values)) > most):
        return None
    piece = max(_pieces(table, form, cuts), key=lambda piece: sum(piece.rows), default=None)
    # Noise can be cut into pieces too, but only into tiny ones.
    if piece is None or sum(piece.rows) * (most - 1) < 2 * len(table.values) - 4:
        return None
    rest = _in_pieces(table.where([not kept for kept in piece.rows]), form, cuts, most - 1)
    if rest is None:
        return None
    gaps = [
        *([_gap(table, piece, piece.cut, rest.expression)] if piece.cut else []),
        *(all_of([piece.when, gap]) for gap in piece.fit.gaps),
        *(all_of([negate(piece.when), gap]) for gap in rest.gaps),
    ]
    return Fit(f"({piece.fit.expression}) if {piece.when} else ({rest.expression})", tuple(gaps))


def _gap(table: _Table, piece: _Piece, cut: str, rest: str) -> str:
    """Where the threshold may be. Only a sample on which the two sides differ says which side it is on."""
    differ = f"({piece.fit.expression}) != ({rest})"
    telling = [at for at, row in enumerate(table.rows) if piece.rows[at] and holds(differ, row)]
    inside = [table.bases[cut][at] for at in telling] or list(itertools.compress(table.bases[cut], piece.rows))
    outside = [level for level, kept in zip(table.bases[cut], piece.rows, strict=True) if not kept]
    low, high = (max(inside), min(outside)) if max(inside) < min(outside) else (max(outside), min(inside))
    return all_of([f"{low} < {cut} < {high}", differ])


def _pieces(table: _Table, form: Form, cuts: Sequence[str]) -> Iterator[_Piece]:
    """Each is larger than the one before."""
    best = 0
    for text, descending in itertools.product((each for each in cuts if each in table.bases), (False, True)):
        column = table.bases[text]
        levels = sorted(set(column), reverse=descending)
        low, high = 0, len(levels) - 2
        while low <= high:
            at = (low + high + 1) // 2
            rows = tuple(value >= levels[at] if descending else value <= levels[at] for value in column)
            if sum(rows) > best:
                if (part := form(table.where(rows))) is None:
                    high = at - 1
                    continue
                best = sum(rows)
                when = f"{text} {'>=' if descending else '<='} {levels[at]}"
                yield _Piece(when, rows, part, text)
            low = at + 1
    for (name, column), stride, sign in itertools.product(table.sizes.items(), _STRIDES, ("==", "!=")):
        rows = tuple((value % stride == 0) == (sign == "==") for value in column)
        if best < sum(rows) < len(rows) - 1 and (part := form(table.where(rows))):
            best = sum(rows)
            yield _Piece(f"{name} % {stride} {sign} 0", rows, part)
