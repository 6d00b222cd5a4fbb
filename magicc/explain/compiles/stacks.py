"""Find the user's line in what torch prints. It may have been printed on another machine, so no file is opened."""

import re
from collections.abc import Iterable

from magicc.location import Location

_PRINTED_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in .+(?:\n {4,}(?!File ")(.*))?', re.MULTILINE)
_TORCHS_PACKAGES = (
    "_dynamo|_inductor|_functorch|_higher_order_ops|_library|_subclasses|_refs|_prims_common|amp|autograd|distributed|"
    "fx|nn|optim"
)
_NOT_THE_USERS = re.compile(
    rf"-packages/(torch|magicc)/|/torch/({_TORCHS_PACKAGES}|utils)/|/magicc/(agent|dynamo|serve)/|^<(?!stdin|string|ipy)"
    r"|/lib/python3\.\d+t?/(?!(site|dist)-packages/)"
)
# torch prints a path without the part that it shares with torch's own folder.
_SHORTENED_TORCH = re.compile(
    rf"({_TORCHS_PACKAGES})/|utils/(_|checkpoint\.py)|(_tensor|_ops|functional|overrides)\.py"
)
_NOTE = re.compile(r"(?:^|\) and )(?:\s*(.*?)  # )?([^\s#()][^#()]*?\.\w+|<[\w-]+>):(\d+) in ")


def is_users(file: str) -> bool:
    """Whether it is the user's or a model library's, and not torch's, magicc's or Python's."""
    return not _NOT_THE_USERS.search(file)


def printed_stack(text: str) -> list[Location]:
    return [Location(file, int(line), code.strip()) for file, line, code in _PRINTED_FRAME.findall(text)]


def innermost(stack: Iterable[Location]) -> Location | None:
    return next((place for place in reversed(list(stack)) if is_users(place.file)), None)


def noted_line(note: str, known_files: Iterable[str]) -> Location | None:
    """From the comment after a guard: `code  # short/path.py:12 in forward`. A range has one for each of its ends."""
    for code, short, line in reversed(_NOTE.findall(note)):
        # Where the two share only `/`, torch cuts one letter too many.
        file = next((each for each in known_files if f"/{each}".endswith(f"/{short}") or each[2:] == short), None)
        if is_users(file) if file else is_users(f"/{short}") and not _SHORTENED_TORCH.match(short):
            return Location(file or short, int(line), code)
    return None
