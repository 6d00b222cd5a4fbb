"""Read a case folder. docs/guides/repro.md describes the format."""

import codecs
import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from magicc.codec import DecodeError, decode, digest
from magicc.config.expressions import read_condition, read_point
from magicc.config.load import from_node
from magicc.config.nodes import ListNode, MappingNode, Node, Scalar, find_document
from magicc.config.parse import read_file
from magicc.config.records import Command, Config, Mode, Reference
from magicc.errors import InputError
from magicc.file_kinds import refuse_known_kind
from magicc.location import Location
from magicc.repro.case import HOST, Case, CaseCall, FailureKind, FailureSignature, RankInput, TimeLimits, Verdict
from magicc.repro.sources import with_python
from magicc.trace.pins import Pins

FORMAT = 1
_KEYS = ("case", "about", "needs", "config", "pins", "calls", "failure", "timing", "seen_in", "expect")
_OF_RECORDINGS = ("requires", "ranks")
_EXPECTED: tuple[Verdict, ...] = ("reproduced", "passes", "cannot-run")
CASE_FILE = "case.yaml"
_FREE_TO_EDIT = ("about", "expect", "checksums")
_HINT = "fetch the case again, or pass --allow-edits if the change is yours"


def is_case(path: Path) -> bool:
    return case_file(path).is_file() or (path == case_file(path.parent) and path.is_file())


def find_cases(folder: Path) -> list[Path]:
    """The cases under `folder`, at any depth."""
    if found := sorted(file.parent for file in folder.rglob("case.*") if file == case_file(file.parent)):
        return found
    problem = f"is not a case: there is no {CASE_FILE} in it" if folder.exists() else "does not exist"
    hint = "`--save-case DIR` on inspect-guards, warm or validate writes one"
    refuse_known_kind(folder, "no-case", "a case", hint)
    raise InputError("no-case", f"{folder} {problem}", hint=hint)


def read_case(path: Path, overrides: Sequence[str] = (), *, allow_edits: bool = False) -> Case:
    folder = path.parent if path.is_file() else path
    root = _read_document(case_file(folder))
    sums = listed(root)
    if sums and not allow_edits:
        verify(root, folder, sums)
    fields = root.fields((*_KEYS, *_OF_RECORDINGS, "checksums"))
    config = from_node(fields.require("config", "{model: model.py:build, ...}"), folder, overrides)
    for reference in (config.model, config.inputs):
        if isinstance(reference, Reference) and reference.is_file:
            _require_inside(reference.target, fields["config"])
    if isinstance(config.model, Command) and not Path(config.model.cwd).is_absolute():
        _require_inside(config.model.cwd, fields["config"])
    calls = _calls(fields.require("calls", "[{sizes: {tokens: 700}}]"), config)
    sources = [str(file.relative_to(folder)) for file in sorted(folder.rglob("*.py"))]
    files = [*(sums or sources), *(call.saved for call in calls if call.saved)]
    seen_in, expect = (fields[key].entries() if key in fields else {} for key in ("seen_in", "expect"))
    return Case(
        with_python(config, sys.executable),
        calls,
        failure=_signature(fields["failure"], config) if "failure" in fields else None,
        about=" ".join(fields["about"].string().split()) if "about" in fields else "",
        pins=_pins(fields["pins"]) if "pins" in fields else None,
        timing=_timing(fields["timing"]) if "timing" in fields else None,
        needs_gpu="needs" in fields and bool(fields["needs"].choice(["cuda"])),
        seen_in={name: node.string() for name, node in seen_in.items()},
        expect={host: _expectation(host, node, config) for host, node in expect.items()},
        files=tuple(name for name in dict.fromkeys(files) if name != CASE_FILE),
        requires=tuple(item.string() for item in fields["requires"].items()) if "requires" in fields else (),
        ranks=tuple(_rank(item, config) for item in fields["ranks"].items()) if "ranks" in fields else (),
    )


def _read_document(file: Path) -> Node:
    try:
        root = read_file(file)
    except InputError as error:
        message = f"{CASE_FILE} is cut short or is not YAML: {error.message}"
        raise InputError("damaged-case", message, location=error.location, hint=error.hint) from None
    if not isinstance(root, MappingNode) or "case" not in root.nodes:
        raise InputError(
            "damaged-case",
            f"{CASE_FILE} is cut short or is not a case: it has no `case: {FORMAT}`",
            location=Location(str(file)),
            hint="fetch the case again",
        )
    # Before anything else is judged, since a newer format may have any keys.
    version = root.entries()["case"]
    if version.integer(1) > FORMAT:
        raise InputError(
            "newer-case",
            f"the case has format {version.integer(1)}, which is newer than this magicc's {FORMAT}",
            location=version.location,
            hint="upgrade magicc",
        )
    return root


def _calls(node: Node, config: Config) -> tuple[CaseCall, ...]:
    calls: list[CaseCall] = []
    restart = False
    for item in node.items():
        if isinstance(item, Scalar):
            if item.text != "restart":
                raise item.must_be("a call or `restart`", "write a call like `{sizes: {tokens: 700}}`")
            restart = bool(calls)
        else:
            calls.append(replace(_call(item, config), restart=restart))
            restart = False
    if restart or not calls:
        raise node.error("`calls` must end with a call", "write one like `{sizes: {tokens: 700}}`")
    return tuple(calls)


def _call(node: Node, config: Config) -> CaseCall:
    fields = node.fields(("sizes", "saved", "mode", "seed"))
    saved = fields["saved"].string("a file's name") if "saved" in fields else None
    if saved:
        _require_inside(saved, fields["saved"])
        if not Path(config.folder, saved).is_file():
            raise fields["saved"].error(f"the case has no file `{saved}`", "magicc.save_arguments writes one")
    given = fields.get("sizes", MappingNode({}, location=node.location, key=node.key))
    return CaseCall(
        sizes={} if saved and "sizes" not in fields else read_point(given, config),
        mode=fields["mode"].choice(get_args(Mode)) if "mode" in fields else config.modes[0],
        seed=fields["seed"].integer(0, 2**32 - 1) if "seed" in fields else 0,
        saved=saved,
    )


def _rank(node: Node, config: Config) -> RankInput:
    fields = node.fields(("rank", "arguments", "sizes", "saved"))
    if "saved" in fields:
        _require_inside(fields["saved"].string("a file's name"), fields["saved"])
    return RankInput(
        fields.require("rank", "0").integer(0),
        fields.require("arguments", "'float32[8, 16]'").string(),
        read_point(fields["sizes"], config) if "sizes" in fields else {},
        fields["saved"].string() if "saved" in fields else None,
    )


def _signature(node: Node, config: Config) -> FailureSignature:
    fields = node.fields(("kind", "name", "message", "at", "assumes"))
    kind = fields.require("kind", "crash").choice(get_args(FailureKind))
    texts = {name: fields[name].string() for name in ("name", "message", "at") if name in fields}
    if "assumes" in fields:
        names = [size.name for size in config.sizes] + (["cp", "rank"] if config.context_parallel else [])
        texts["assumes"] = read_condition(fields["assumes"], names)
    return FailureSignature(kind, **texts)


def _expectation(host: str, node: Node, config: Config) -> Verdict | FailureSignature:
    if not HOST.fullmatch(host):
        raise node.error(f"`{host}` does not name a host", "write it like `cpu torch 2.13` or `H100 torch 2.11`")
    return node.choice(_EXPECTED) if isinstance(node, Scalar) else _signature(node, config)


def _pins(node: Node) -> Pins:
    try:
        return decode(Pins, node.data())
    except DecodeError as error:
        raise node.error(str(error), "copy `pins` from the bundle's manifest, or remove it") from None


def _timing(node: Node) -> TimeLimits:
    fields = node.fields(("limits", "parity", "repeats"))
    limits = fields["limits"].entries() if "limits" in fields else {}
    return TimeLimits(
        {gpu: _positive(seconds) for gpu, seconds in limits.items()},
        _positive(fields["parity"]) if "parity" in fields else TimeLimits.parity,
        fields["repeats"].integer(1) if "repeats" in fields else TimeLimits.repeats,
    )


def _positive(node: Node) -> float:
    if node.real() <= 0:
        raise node.must_be("more than 0", "a limit is in seconds, and `parity` is a multiple of eager's time")
    return node.real()


# Notice that a case was cut short or changed. `checksums` is the last key of `case.yaml`, so a cut file loses it. It
# has a SHA-256 for each file, and then one for `case.yaml` itself, which covers its values but not its layout, its
# comments, `about` or `expect`.


def document_digest(root: Node, files: Mapping[str, str]) -> str:
    fixed = {name: as_typed(node) for name, node in root.entries().items() if name not in _FREE_TO_EDIT}
    return digest([fixed, files])


def content_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def case_file(folder: Path) -> Path:
    return find_document(folder, "case") or folder / CASE_FILE


def _is_intact(file: Path, sha256: str) -> bool:
    """Whether the file has this checksum. Git and editors may change a source's line ends and byte-order mark."""
    if file.suffix != ".py":
        return content_digest(file) == sha256
    content = file.read_bytes()
    bare = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    forms = [mark + bare.replace(b"\n", end) for mark in (b"", codecs.BOM_UTF8) for end in (b"\n", b"\r\n")]
    return any(hashlib.sha256(form).hexdigest() == sha256 for form in (content, *forms))


def listed(root: Node) -> dict[str, str] | None:
    """The checksums that the document lists. None for a case that is kept by hand and says `none`."""
    node = root.entries().get("checksums")
    if isinstance(node, Scalar) and node.text == "none":
        return None
    entries = node.entries() if isinstance(node, MappingNode) else {}
    sums = {name: entry.text for name, entry in entries.items() if isinstance(entry, Scalar)}
    if len(sums.get(CASE_FILE, "")) != 64:
        raise InputError(
            "damaged-case",
            f"{CASE_FILE} is cut short: it does not end with its checksums",
            location=Location(root.location.file),
            hint="fetch the case again; one that you write yourself ends with `checksums: none`",
        )
    for name in sums:
        _require_inside(name, entries[name])
    return sums


def _require_inside(name: str, node: Node) -> None:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise node.error(f"`{name}` is outside the case", "copy it into the case's folder, so that it can move")


def verify(root: Node, folder: Path, sums: Mapping[str, str]) -> None:
    files = {name: sha256 for name, sha256 in sums.items() if name != CASE_FILE}
    for name, sha256 in files.items():
        if not (folder / name).is_file():
            raise _damaged(folder / name, "is missing from the case", "fetch the case again, with all its files")
        if not _is_intact(folder / name, sha256):
            raise _damaged(folder / name, "was cut or edited after the case was saved", _HINT)
    if document_digest(root, files) != sums[CASE_FILE]:
        raise _damaged(case_file(folder), "was edited after the case was saved", _HINT)


def _damaged(file: Path, problem: str, hint: str) -> InputError:
    # Not a DamageError, whose exit code would read as "the fault was reproduced".
    return InputError("damaged-case", f"{file.name} {problem}", location=Location(str(file)), hint=hint)


def as_typed(node: Node) -> Any:
    if isinstance(node, Scalar):
        return node.text
    if isinstance(node, ListNode):
        return [as_typed(item) for item in node.items()]
    return [[name, as_typed(entry)] for name, entry in node.entries().items()]
