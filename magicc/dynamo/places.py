"""Find the user's line behind a guard, an error or an input."""

import itertools
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from magicc.dynamo.patches import Around, Patch
from magicc.location import Location

_PRINTED_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_MARK = re.compile(r"<<(.+?):(\d+)>>")
_TRITON = getattr(find_spec("triton"), "submodule_search_locations", None) or ()
_NOT_THE_USERS = (*(f"{each}/" for each in (Path(torch.__file__).parent, Path(__file__).parents[1], *_TRITON)), "<")
_GENERATED = re.compile(r"/\w\w/c\w{51}\.|/(__triton_launcher|cuda_utils|hip_utils)[^/]*\.so$")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_in_site(file: str) -> bool:
    """Whether Python finds it without any PYTHONPATH."""
    return "-packages/" in file or file.startswith(_STANDARD_LIBRARY)


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed library, even one from `pip install --target`."""
    if is_in_site(file):
        return True
    folders = (f"{folder}".rstrip("/") for folder in sys.path if folder)
    return any(
        file[len(folder) + 1 :].partition("/")[0] in _installed_in(folder)
        for folder in folders
        if file.startswith(f"{folder}/")
    )


@cache
def _installed_in(folder: str) -> frozenset[str]:
    lines = (line for file in Path(folder).glob("*.dist-info/RECORD") for line in file.read_bytes().splitlines())
    return frozenset(re.split("[/,]", line.decode(errors="replace"))[0] for line in lines)


def is_model_code(file: str) -> bool:
    """Whether `file` is the user's or a model library's, as opposed to torch's, magicc's or generated."""
    if file.startswith(_NOT_THE_USERS) or _GENERATED.search(file):
        return False
    return "-packages/" in file or not file.startswith(_STANDARD_LIBRARY)


def place(file: str, line: int | None) -> Location:
    return Location(file, line, linecache.getline(file, line or 0).strip())


def innermost(frames: Iterable[tuple[str, int | None]]) -> Location | None:
    """The innermost frame that the user wrote, or else the innermost one in a model library."""
    candidates = [frame for frame in frames if is_model_code(frame[0])]
    own = [frame for frame in candidates if not is_installed(frame[0])]
    return place(*(own or candidates)[-1]) if candidates else None


def in_stack(stack: Iterable[traceback.FrameSummary] | None) -> Location | None:
    return innermost((frame.filename, frame.lineno) for frame in stack or ())


def callers() -> tuple[Location, ...]:
    """The nearest lines of the user's own on this thread's stack."""
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
    own = (frame for frame in frames if is_model_code(frame[0]) and not is_installed(frame[0]))
    return tuple(place(*frame) for frame in itertools.islice(own, 4))


def in_text(text: str | None) -> Location | None:
    """The user's line in a printed traceback, or in a guard that `mark_guards` marked."""
    frames = _MARK.findall(text or "")[:1] or _PRINTED_FRAME.findall(text or "")
    return innermost((file, int(line)) for file, line in frames)


def of_error(error: BaseException) -> Location | None:
    traced = getattr(error, "real_stack", None)
    return in_stack(traced) or in_text(str(error)) or in_stack(traceback.extract_tb(error.__traceback__))


def mark_guards() -> None:
    """Write the user's line into every guard's own description. torch's is often absent or inside torch."""

    def summarize(original: Around, *args: Any, **kwargs: Any) -> Any:
        description, extra = original(*args, **kwargs)
        if found := _being_compiled():
            description = type(description)(description.framework_loc, f"<<{found.file}:{found.line}>>")
        return description, extra

    Patch.STACK_SUMMARY.listen(summarize)


def _being_compiled() -> Location | None:
    """The line that Inductor, AOTAutograd or Dynamo is working on."""
    from torch._guards import TracingContext
    from torch._inductor.virtualized import V

    nodes = [getattr(V.graph, "current_node", None), V.current_node]
    scheduled = getattr(getattr(V.kernel, "current_node", None), "node", None)
    nodes += [getattr(scheduled, "origin_node", None), *getattr(scheduled, "origins", ())]
    metas = [*(getattr(node, "meta", {}) for node in nodes), torch.fx.traceback.get_current_meta()]
    for meta in metas:
        if found := in_text(meta.get("stack_trace")):
            return found
    return in_stack(TracingContext.extract_stack())


class Origins(TorchFunctionMode):
    """Notes which line makes or marks each tensor. Enter it while the inputs are made."""

    def __init__(self) -> None:
        super().__init__()
        self._made = WeakIdKeyDictionary()
        self._marked = WeakIdKeyDictionary()
        Patch.MARK_DYNAMIC.listen(self._mark)

    def made(self, tensor: torch.Tensor) -> Location | None:
        place: Location | None = self._made.get(tensor)
        return place

    def marked(self, tensor: torch.Tensor, dim: int) -> Location | None:
        place: Location | None = self._marked.get(tensor, {}).get(dim)
        return place

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result not in self._made:
            self._made[result] = _caller()
        return result

    def _mark(self, original: Around, tensor: torch.Tensor, index: Any, *args: Any, **kwargs: Any) -> Any:
        for dim in index if isinstance(index, list | tuple) else [index]:
            self._marked.setdefault(tensor, {})[dim] = _caller()
        return original(tensor, index, *args, **kwargs)


def _caller() -> Location | None:
    return innermost((frame.f_code.co_filename, line) for frame, line in [*traceback.walk_stack(None)][::-1])
