"""A case as one script that needs only torch."""

import base64
import re
import textwrap
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from string import Template
from typing import Any

from magicc.errors import InputError
from magicc.expr import evaluate
from magicc.records.case import Case, Step
from magicc.records.case_report import Failure
from magicc.records.config import (
    ConstantInput,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Point,
    Reference,
    TensorInput,
)
from magicc.space.range import Range
from magicc.torchapi.names import RECOMPILE_LIMIT

_HERE = Path(__file__).parent
_USES_MAGICC = re.compile(r"^\s*(import|from) magicc\b", re.MULTILINE)
_PART = re.compile(r"^#if (\w+)\n(.*?)^#end\n", re.MULTILINE | re.DOTALL)
_MARK = b"# Needs only torch and what the model imports. Run it without arguments;"


def is_script(file: Path) -> bool:
    """Whether `script_of` wrote the file, by its opening comment."""
    with file.open("rb") as lines:
        return any(line.startswith(_MARK) for line in takewhile(lambda line: line.startswith(b"#"), lines))


def require_exportable(case: Case) -> None:
    config = case.config
    if config.has_collectives or not isinstance(config.model, Reference):
        needs = "a process group" if config.has_collectives else "its own program to be driven"
        raise InputError(
            "usage",
            f"this case needs {needs}, so it cannot become one script",
            location=config.place("context_parallel" if config.has_collectives else "command"),
            hint="send the case's folder instead; `magicc repro` replays it",
        )


def script_of(case: Case, failure: Failure, device: str, seen_in: Mapping[str, str]) -> str:
    config, kind, folder = case.config, failure.signature.kind, Path(case.config.folder)
    assert isinstance(config.model, Reference)
    sources = {name: (folder / name).read_text("utf-8") for name in case.files if name.endswith(".py")}
    saved = {call.saved: (folder / call.saved).read_bytes() for call in case.calls if call.saved}
    if any(map(_USES_MAGICC.search, sources.values())):
        sources["magicc.py"] = (_HERE / "helpers.py.tmpl").read_text("utf-8")
    if saved:
        sources["saved_arguments.py"] = (_HERE.parent / "torchapi" / "saved.py").read_text("utf-8")
    processes: list[list[str]] = []
    for call in case.calls:
        if call.restart or not processes:
            processes.append([])
        processes[-1].append(f"(lambda: {_arguments(case, call)}, {call.mode!r}, {call.seed})")
    keywords = config.compile or {}
    # The public way to drop guards is one of torch.compile's options, which cannot be given with a mode.
    has_options = config.compile is not None and "mode" not in keywords
    spelt = {name: repr(value) for name, value in keywords.items()}
    if config.guards == "dropped" and has_options:
        options = [f"{name!r}: {value!r}" for name, value in keywords.get("options", {}).items()]
        spelt["options"] = "{" + ", ".join([*options, "'guard_filter_fn': drop_guards"]) + "}"
    parts = {
        "saved": bool(saved),
        "function": isinstance(config.inputs, Reference),
        "marks": "marked(" in repr(processes),
        "dropped": config.guards == "dropped",
        "patched": config.guards == "dropped" and not has_options,
        "recompile": kind == "recompile",
        "miss": kind == "cache-miss",
        "fallback": kind == "eager-fallback",
    }
    template = _PART.sub(lambda part: part[2] * parts[part[1]], (_HERE / "script.py.tmpl").read_text("utf-8"))
    arguments = ", ".join(["model", *(f"{name}={value}" for name, value in spelt.items())])
    about = [case.about, f"Fails with {failure.seen}", "Seen with " + ", ".join(map(" ".join, seen_in.items()))]
    return Template(template).substitute(
        about="\n#\n".join(
            textwrap.fill(text, 110, initial_indent="# ", subsequent_indent="# ") for text in about if text
        ),
        device=repr(device),
        env=repr(config.env),
        sources=_lines(f"{name!r}: {_literal(text)}" for name, text in sources.items()),
        saved=_lines(f"{name!r}: {base64.b64encode(data).decode()!r}" for name, data in saved.items()),
        processes=_lines("[\n" + _lines(calls, 8) + "\n    ]" for calls in processes),
        settings="".join(f"    {line}\n" for line in _settings(case)),
        model=f"{_find(config.model)}(**{config.model_args!r})",
        dtype=f", torch.{config.dtype}" if config.dtype else "",
        inputs=_find(config.inputs) if isinstance(config.inputs, Reference) else "",
        compiled="model" if config.compile is None else f"torch.compile({arguments})",
        rtol=repr(config.tolerance.rtol),
        atol=repr(config.tolerance.atol),
        timeout=f"{config.timeout:g}",
    )


def _settings(case: Case) -> list[str]:
    settings: dict[str, Any] = dict(case.config.settings)
    if case.config.threads:
        settings["torch.set_num_threads"] = case.config.threads
    if case.pins:
        settings |= case.pins.settings | {RECOMPILE_LIMIT: case.pins.recompile_limit}
    lines = []
    for name, value in settings.items():
        is_setter = name.rpartition(".")[2].startswith(("set_", "use_", "enable_", "allow_"))
        if name == "torch.set_default_dtype":
            lines.append(f"{name}(torch.{value.removeprefix('torch.')})")
        else:
            # Only torch can tell a function called `allow_x` from a flag called so.
            lines.append(f"configure({name!r}, {value!r})" if is_setter else f"{name} = {value!r}")
    return lines


def _find(reference: Reference) -> str:
    return f"find({reference.target!r}, {reference.name!r})"


def _arguments(case: Case, call: Step) -> str:
    if call.saved:
        return f"load({call.saved!r})"
    shares, inputs = Range(case.config).shares(call.sizes), case.config.inputs
    if isinstance(inputs, Reference):
        return f"make({', '.join(f'{name}={value}' for name, value in shares.items())})"
    return (
        f"([], {_input(inputs, shares)})" if isinstance(inputs, MappingInput) else f"({_input(inputs, shares)}, {{}})"
    )


def _input(declared: Input, shares: Point) -> str:
    match declared:
        case TensorInput():
            return _tensor(declared, shares)
        case IntInput(expression):
            return repr(evaluate(expression, shares))
        case PerRankInput():
            raise AssertionError("a case with collectives is not exported")
        case ConstantInput(value):
            return _number(value)
        case ListInput(items):
            return f"[{', '.join(_input(item, shares) for item in items)}]"
        case MappingInput(named):
            return "{" + ", ".join(f"{name!r}: {_input(item, shares)}" for name, item in named.items()) + "}"


def _tensor(declared: TensorInput, shares: Point) -> str:
    """Draws the same numbers as a worker does, since a fault may depend on them."""
    shape = [evaluate(size, shares) for size in declared.shape]
    is_float = "float" in declared.dtype
    low, high = (evaluate(bound, shares) for bound in declared.values or ("0", "1"))
    cast = f".to(torch.{declared.dtype})"
    if declared.fill is not None:
        fill = evaluate(declared.fill, shares) if isinstance(declared.fill, str) else declared.fill
        code = f"torch.full({shape}, {_number(fill)}, dtype=torch.{declared.dtype}, device=DEVICE)"
    elif declared.values is None and (is_float or "complex" in declared.dtype):
        code = f"torch.randn({shape}, device=DEVICE){cast}"
    elif is_float:
        code = f"({low} + {high - low} * torch.rand({shape}, device=DEVICE)){cast}"
    else:
        code = f"torch.randint({low}, {max(low, high) + 1}, {shape}, device=DEVICE){cast}"
    code += ".requires_grad_()" * declared.requires_grad
    if declared.dynamic or declared.unbacked:
        return f"marked({code}, dynamic={list(declared.dynamic)}, unbacked={list(declared.unbacked)})"
    return code


def _number(value: object) -> str:
    return f"float('{value}')" if isinstance(value, float) and repr(value)[-1].isalpha() else repr(value)


def _literal(source: str) -> str:
    """The source as it was written, wherever quotes allow that."""
    for quotes in ("'''", '"""'):
        if quotes not in source and source.endswith("\n"):
            return f"r{quotes}{source}{quotes}"
    return "(\n" + "".join(f"        {line!r}\n" for line in source.splitlines(keepends=True) or [""]) + "    )"


def _lines(items: Iterable[str], indent: int = 4) -> str:
    return "\n".join(f"{' ' * indent}{item}," for item in items)
