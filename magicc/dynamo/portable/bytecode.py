"""Dynamo's bytecode for a frame as JSON, with the globals that it needs."""

import itertools
import sys
import types
from collections.abc import Callable
from typing import Any, TypedDict

from torch._dynamo.resume_execution import ContinueExecutionCache

from magicc.dynamo.portable.guards import IMPORTED, Match
from magicc.dynamo.portable.objects import MismatchError, UnportableError, code_digest
from magicc.dynamo.portable.recording import GuardRecording
from magicc.dynamo.portable.trusted import loaded_globals, nested_code
from magicc.dynamo.regions import untraced

_GRAPH = "__compiled_fn"
_installations = itertools.count()


class SavedResume(TypedDict):
    """The rest of a function after a graph break. Dynamo makes it again, so that it can also trace it if need be."""

    form: str  # how the bytecode wants it: as a function, as code, or as a factory that takes a closure
    line: int
    key: Any
    digest: str


class SavedBytecode(TypedDict):
    code: Any
    names: list[str]  # of the globals that are not the program's
    resumes: dict[str, SavedResume]


def save_bytecode(original: types.CodeType, code: types.CodeType, recording: GuardRecording) -> SavedBytecode:
    """Call it before the guards are saved, which take the globals along."""
    scope, names, resumes = recording.scope, dict[str, str](), dict[str, SavedResume]()
    pending = loaded_globals(code)

    def keep_resume(form: str, rest: types.CodeType) -> str:
        if strays := [each for each in loaded_globals(rest) if not _is_named_alike(each, recording)]:
            raise UnportableError(f"the code after its graph break needs {strays[0]}")
        pending.extend(loaded_globals(rest))
        resumes[name := f"__resume_{len(resumes)}"] = _save_resume(original, form, rest, recording)
        return name

    # 2.11 has the code for a closure among its constants.
    constants = [keep_resume("code", each) if _resume_in(each) else each for each in code.co_consts]
    code = code.replace(co_consts=tuple(constants))
    for name in pending:
        if name in names or not recording.is_made(name):
            continue
        if name.startswith(_GRAPH):
            names[name] = _GRAPH
        elif resume := _resume_in(scope[name]):
            names[name] = keep_resume(*resume)
        else:
            names[name] = recording.keep_global(name)
    if [*names.values()].count(_GRAPH) > 1:
        raise UnportableError("its bytecode calls several graphs")
    encoded = recording.writer.encode_code(_renamed(code, names))
    return SavedBytecode(code=encoded, names=[*names.values()], resumes=resumes)


def load_bytecode(
    saved: SavedBytecode, match: Match, original: types.CodeType, scope: dict[str, Any], graph: Callable[[], Any]
) -> tuple[types.CodeType, dict[str, Any]]:
    """The code, and the globals to add to `scope` for it. Their names are new, so no later trace can take them."""
    number = next(_installations)
    names = {name: name if name.startswith(IMPORTED) else f"{name}_magicc{number}" for name in saved["names"]}

    def resume(name: str) -> Any:
        return _load_resume(saved["resumes"][name], match, original, scope, names.get(name, name))

    added = {}
    for name, new in names.items():
        if name in saved["resumes"]:
            added[new] = resume(name)
        elif name != _GRAPH:
            added[new] = match.globals[name]
            if scope.get(new, added[new]) is not added[new]:
                raise MismatchError(f"{name} is another module here")
    code = _renamed(match.objects.decode(saved["code"], original.co_filename), names)
    inlined = {name: resume(name) for name in saved["resumes"] if name not in names}
    constants = [
        _programs_own(each, original, match) if type(each) is types.CodeType else each for each in code.co_consts
    ]
    code = code.replace(co_consts=tuple(inlined.get(each, each) if type(each) is str else each for each in constants))
    if _GRAPH in names:
        added[names[_GRAPH]] = graph()
    return code, added


def _programs_own(copy: types.CodeType, original: types.CodeType, match: Match) -> types.CodeType:
    """The code of a function that the frame defines. Later guards know it by its address, so a copy would fail them."""
    traced = [original, *(each for each in match.objects.live() if type(each) is types.CodeType)]
    return next((each for outer in traced for each in nested_code(outer) if each == copy), copy)


def _is_named_alike(name: str, recording: GuardRecording) -> bool:
    """Whether another process has this global under the same name."""
    return name.startswith(IMPORTED) or not recording.is_made(name)


def _renamed(code: types.CodeType, names: dict[str, str]) -> types.CodeType:
    constants = (_renamed(each, names) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_names=tuple(names.get(each, each) for each in code.co_names), co_consts=tuple(constants))


def _as_written(code: types.CodeType) -> types.CodeType:
    made = ContinueExecutionCache.generated_code_metadata.get(code)
    return made.code if made else code


def _resume_in(value: Any) -> tuple[str, types.CodeType] | None:
    cells = getattr(value, "__closure__", None) or () if getattr(value, "__name__", "") == "_make_fn" else ()
    forms: list[tuple[str, Any]] = [("code", value), ("function", getattr(value, "__code__", None))]
    forms += [("factory", cell.cell_contents) for cell in cells]
    known = ContinueExecutionCache.generated_code_metadata
    return next((each for each in forms if isinstance(each[1], types.CodeType) and each[1] in known), None)


def _save_resume(original: types.CodeType, form: str, code: types.CodeType, recording: GuardRecording) -> SavedResume:
    if _as_written(code) is not _as_written(original):
        raise UnportableError("its graph breaks inside another function")
    key = next(key for key, each in ContinueExecutionCache.cache[_as_written(code)].items() if each is code)
    return SavedResume(form=form, line=code.co_firstlineno, key=recording.writer.encode(key), digest=code_digest(code))


def _interned(encoded: Any) -> Any:
    if type(encoded) is list:
        return [*map(_interned, encoded)]
    return sys.intern(encoded) if type(encoded) is str else encoded


def _load_resume(saved: SavedResume, match: Match, original: types.CodeType, scope: dict[str, Any], name: str) -> Any:
    written = _as_written(original)
    # Dynamo merges constants by identity, so `autocast("cpu")` and `autocast(x.device.type)` give unlike code.
    for key in map(match.objects.decode, (saved["key"], _interned(saved["key"]))):
        code = ContinueExecutionCache.lookup(written, saved["line"], 0, *key)
        if code_digest(code) == saved["digest"]:
            break
        del ContinueExecutionCache.cache[written][key]
    else:
        raise MismatchError("the code after its graph break is not as in the bundle")
    if saved["form"] == "factory":
        return untraced(lambda closure: types.FunctionType(code, scope, name, None, closure))
    return code if saved["form"] == "code" else types.FunctionType(code, scope, name)
