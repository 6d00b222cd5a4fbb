"""The versions of glibc and libstdc++ that a library needs, or that a host has, as the dynamic loader names them."""

import re
from collections.abc import Iterable

# A library's string table names each version that it defines or asks for.
_IN_LIBRARY = [re.compile(rb"\0(%s_\d+(?:\.\d+)+)(?=\0)" % family) for family in (b"GLIBC", b"GLIBCXX", b"CXXABI")]
_LIBRARY_OF = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++"}


def versions_in(library: bytes) -> tuple[str, ...]:
    return newest(found.decode() for pattern in _IN_LIBRARY for found in pattern.findall(library))


def newest(versions: Iterable[str]) -> tuple[str, ...]:
    """The newest of each family."""
    return tuple({_family(each): each for each in sorted(versions, key=_order)}.values())


def too_old(provided: Iterable[str], needed: Iterable[str]) -> list[str]:
    """Why the loader would refuse a library. A family that the host was not seen to have is left to the loader."""
    here = {_family(each): each for each in provided}
    return [
        f"{_LIBRARY_OF.get(family, family)} provides up to {here[family]} here, and the bundle needs {each}"
        for each in needed
        if (family := _family(each)) in here and _order(here[family]) < _order(each)
    ]


def _family(version: str) -> str:
    return version.partition("_")[0]


def _order(version: str) -> tuple[str, list[int]]:
    return _family(version), [int(number) for number in re.findall(r"\d+", version)]
