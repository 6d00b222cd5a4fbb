"""`repro --export`: write a script that needs only torch, and run it to see that it fails in the same way."""

import base64
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import jinja2

from magicc.config.records import (
    Config,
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
from magicc.dynamo.names import RECOMPILE_LIMIT
from magicc.errors import InputError
from magicc.procs.process import run_python
from magicc.procs.worker import SETUP_SECONDS
from magicc.repro.case import ILLEGAL_ACCESS, Case, CaseCall, FailureSignature, generalize
from magicc.repro.player import Player
from magicc.repro.records import ExportedScript, Failure, ReproReport
from magicc.shapes.expr import evaluate
from magicc.shapes.range import Range

# What a script prints for the failures that are not an exception of the model's.
_LAST_WORDS = {
    "timeout": "Timeout (",
    "recompile": "RecompileError",
    "cache-miss": "cache miss in a new process",
    "eager-fallback": "FailOnRecompileLimitHit",
}
_COMPARED_LETTERS = 60
_HERE = Path(__file__).parent
_USES_MAGICC = re.compile(r"^\s*(import|from) magicc\b", re.MULTILINE)
_MARK = b"# Needs only torch and what the model imports. Run it without arguments;"


@dataclass(frozen=True)
class _ScriptProcess:
    cp: int
    rank: int  # the one that the case is about
    calls: list[tuple[str, CaseCall]]  # each with the code that makes its arguments


def check_script_path(file: Path, case: Case, shrunk: Path | None = None) -> None:
    if file.suffix != ".py" or file.is_dir():
        raise InputError("usage", f"{file} is not the name of a Python file", hint="write it like `--export bug.py`")
    require_exportable(case)
    folders = [Path(case.config.folder), *([shrunk.resolve()] if shrunk else [])]
    if file.resolve() in [folder / name for folder in folders for name in case.files]:
        raise InputError("usage", f"{file} is part of the case", hint="name another file")
    if file.exists() and not (file.is_file() and is_script(file)):
        raise InputError("usage", f"{file} exists and is not an earlier export", hint="name a new file")


def export(player: Player, case: Case, report: ReproReport, file: Path) -> ReproReport:
    """Write the script and run it. `case` must end with the call that fails, in the replay or else as it says."""
    assert case.failure is not None
    failure = report.failure or Failure(len(case.calls), case.failure, str(case.failure))
    signature, notes = failure.signature, list(report.notes)
    if signature.kind == "too-slow":
        return replace(report, notes=(*notes, "no script was written: a timing check cannot be exported"))
    if case.pins and any(case.pins.dynamic.values()):
        notes.append("the script leaves out the pins on dynamic sizes, which no torch setting can express")
    check_script_path(file, case)  # again, as shrinking takes long
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(script_of(case, failure, report.environment.device, case.seen_in), encoding="utf-8")
    player.progress.stage("Running the script")
    env, log = os.environ | {"TMPDIR": str(player.scratch)}, player.launcher(case.config.environ).log
    seconds = len(case.calls) * (case.config.timeout + SETUP_SECONDS)
    ended = run_python([file.resolve()], env, log, seconds)
    output = ended.ending if ended.seconds >= seconds else ended.stdout + ended.stderr
    errors = [line for line in output.splitlines() if line.partition(":")[0].endswith(("Error", "Exception"))]
    # One rank's failure makes the others fail in their next collective.
    errors = [line for line in errors if _shows(signature, line)] or errors
    last_words = (errors or output.strip().splitlines() or [""])[-1][:300]
    exported = ExportedScript(str(file), ended.status != 0 and _shows(signature, output), last_words)
    return replace(report, exported=exported, notes=tuple(notes))


def _shows(signature: FailureSignature, output: str) -> bool:
    if signature.kind in _LAST_WORDS:
        return _LAST_WORDS[signature.kind] in output
    if signature.kind == "died":
        return f"the process ended with {signature.name}" in output
    if signature.kind == "wrong-result":
        return f"AssertionError: {signature.name}:" in output
    named = signature == ILLEGAL_ACCESS or signature.name in output
    return named and signature.message[:_COMPARED_LETTERS] in generalize(output)


def is_script(file: Path) -> bool:
    """Whether `script_of` wrote the file, by its opening comment."""
    with file.open("rb") as lines:
        return any(line.startswith(_MARK) for line in takewhile(lambda line: line.startswith(b"#"), lines))


def require_exportable(case: Case) -> None:
    config = case.config
    if not isinstance(config.model, Reference):
        raise InputError(
            "usage",
            "this case needs its own program to be driven, so it cannot become one script",
            location=config.place("command"),
            hint="send the case's folder instead; `magicc repro` replays it",
        )


def script_of(case: Case, failure: Failure, device: str, seen_in: Mapping[str, str]) -> str:
    config, folder = case.config, Path(case.config.folder)
    # A source may declare another encoding, so bytes that are not UTF-8 go through as they are.
    sources = {
        name: (folder / name).read_text("utf-8", "surrogateescape") for name in case.files if name.endswith(".py")
    }
    saved = {call.saved: (folder / call.saved).read_bytes() for call in case.calls if call.saved}
    data = [name for name in case.files if name not in sources and name not in saved and not name.startswith("values/")]
    if any(map(_USES_MAGICC.search, sources.values())):
        sources["magicc.py"] = (_HERE / "helpers.py.tmpl").read_text("utf-8")
    if saved:
        sources["saved_arguments.py"] = (_HERE.parent / "dynamo" / "saved.py").read_text("utf-8")
    processes = _processes(case)
    keywords = {name: repr(value) for name, value in (config.compile or {}).items()}
    patches_guards = config.guards == "dropped"
    # The public way to drop guards is one of torch.compile's options, which cannot be given with a mode.
    if patches_guards and config.compile is not None and "mode" not in keywords:
        options = [f"{name!r}: {value!r}" for name, value in config.compile.get("options", {}).items()]
        keywords["options"] = "{" + ", ".join([*options, "'guard_filter_fn': drop_guards"]) + "}"
        patches_guards = False
    templates = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    templates.filters.update(repr=repr, comment=_comment, literal=_literal)
    return templates.from_string((_HERE / "script.py.jinja").read_text("utf-8")).render(
        about=[case.about, f"Fails with {failure.seen}", "Seen with " + ", ".join(map(" ".join, seen_in.items()))],
        config=config,
        kind=failure.signature.kind,
        device=device,
        sources=sources,
        data={name: (folder / name).read_bytes() for name in data},
        saved={name: base64.b64encode(data).decode() for name, data in saved.items()},
        processes=processes,
        settings=_settings(case),
        keywords=keywords,
        inputs=config.inputs if isinstance(config.inputs, Reference) else None,
        has_marks=any("marked(" in arguments for process in processes for arguments, _ in process.calls),
        patches_guards=patches_guards,
    )


def _processes(case: Case) -> list[_ScriptProcess]:
    """A process cannot change its rank, so a call for another one starts anew, as it does in a replay."""
    parallel = case.config.context_parallel if case.config.has_collectives else None
    cp, rank = parallel.sizes[0] if parallel else 1, 0
    processes: list[_ScriptProcess] = []
    for call in case.calls:
        if parallel and call.sizes:
            cp, rank = call.sizes["cp"], call.sizes["rank"]
        if call.restart or not processes or (processes[-1].cp, processes[-1].rank) != (cp, rank):
            processes.append(_ScriptProcess(cp, rank, []))
        processes[-1].calls.append((_arguments(case, call), call))
    return processes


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


def _arguments(case: Case, call: CaseCall) -> str:
    if call.saved:
        return f"load({call.saved!r})"
    declared = Range(case.config)
    if not case.config.has_collectives:
        return _rank_arguments(case.config, declared.local_sizes(call.sizes), [])
    ranks = [declared.local_sizes(call.sizes | {"rank": rank}) for rank in range(call.sizes["cp"])]
    return f"own({', '.join(f'lambda: {_rank_arguments(case.config, each, ranks)}' for each in ranks)})"


def _rank_arguments(config: Config, local_sizes: Point, ranks: Sequence[Point]) -> str:
    inputs, names = config.inputs, [size.name for size in config.sizes]
    keywords = {name: local_sizes[name] for name in (*names, "cp", "rank") if name in local_sizes}
    if config.is_program:
        return f"([], {keywords!r})"
    if isinstance(inputs, Reference):
        others = {"ranks": [{name: each[name] for name in names} for each in ranks]} if ranks else {}
        return f"make({', '.join(f'{name}={value}' for name, value in (keywords | others).items())})"
    return (
        f"([], {_input(inputs, local_sizes, ranks)})"
        if isinstance(inputs, MappingInput)
        else f"({_input(inputs, local_sizes, ranks)}, {{}})"
    )


def _input(declared: Input, local_sizes: Point, ranks: Sequence[Point]) -> str:
    match declared:
        case TensorInput():
            return _tensor(declared, local_sizes)
        case IntInput(expression):
            return repr(evaluate(expression, local_sizes))
        case PerRankInput(expression):
            return repr([evaluate(expression, each) for each in ranks])
        case ConstantInput(value):
            return _number(value)
        case ListInput(items):
            return f"[{', '.join(_input(item, local_sizes, ranks) for item in items)}]"
        case MappingInput(named):
            return (
                "{" + ", ".join(f"{name!r}: {_input(item, local_sizes, ranks)}" for name, item in named.items()) + "}"
            )


def _tensor(declared: TensorInput, local_sizes: Point) -> str:
    """Code that makes the tensor with the same random numbers as a worker, since a fault may depend on them."""
    shape = [evaluate(size, local_sizes) for size in declared.shape]
    is_float = "float" in declared.dtype
    low, high = (evaluate(bound, local_sizes) for bound in declared.values or ("0", "1"))
    cast = f".to(torch.{declared.dtype})"
    if declared.fill is not None:
        fill = evaluate(declared.fill, local_sizes) if isinstance(declared.fill, str) else declared.fill
        code = f"torch.full({shape}, {_number(fill)}, dtype=torch.{declared.dtype}, device=DEVICE)"
    elif declared.values is None and (is_float or "complex" in declared.dtype):
        code = f"torch.randn({shape}, device=DEVICE){cast}"
    elif is_float:
        code = f"({low} + {high - low} * torch.rand({shape}, device=DEVICE)){cast}"
    else:
        code = f"torch.randint({low}, {max(low, high) + 1}, {shape}, device=DEVICE){cast}"
    if declared.requires_grad:
        code += ".requires_grad_()"
    if declared.dynamic or declared.unbacked:
        return f"marked({code}, dynamic={list(declared.dynamic)}, unbacked={list(declared.unbacked)})"
    return code


def _number(value: object) -> str:
    return f"float('{value}')" if isinstance(value, float) and repr(value)[-1].isalpha() else repr(value)


def _literal(source: str) -> str:
    """A string literal that shows the source as it was written, unless its quotes or characters forbid that."""
    if source.endswith("\n") and re.sub("[\n\t]", "", source).isprintable():
        for quotes in ("'''", '"""'):
            if quotes not in source:
                return f"r{quotes}{source}{quotes}"
    return "(\n" + "".join(f"        {line!r}\n" for line in source.splitlines(keepends=True) or [""]) + "    )"


def _comment(text: str) -> str:
    printable = "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)
    return textwrap.fill(printable, 110, initial_indent="# ", subsequent_indent="# ")
