"""Sizes and lengths of time, as flags take them."""

import re
from typing import Any

import click


class _Amount(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, name: str, units: dict[str, int], example: str) -> None:
        self.name, self._units, self._example = name, units, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([a-z]*)", str(value).lower())
        if not found or (found[2] not in self._units and float(found[1])):
            self.fail(f"{value!r} is not like {self._example}", param, ctx)
        return int(float(found[1]) * self._units.get(found[2], 0))


_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
SIZE = _Amount("size", _BYTES, "500MB or 20GiB")
DURATION = _Amount("duration", {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}, "90m, 12h, 30d or 2w")
