"""The reports of the `cache` subcommands."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich import filesize
from rich.console import Console

from magicc.bundle.environment import Environment
from magicc.bundle.manage.records import (
    CollectReport,
    DiffReport,
    KeyReport,
    ListedBundle,
    ListedGraph,
    ListReport,
    ShipReport,
    VerifyReport,
)
from magicc.report.terminal import clip, labelled, plain, short_path, show_closing, show_finding
from magicc.shapes.point import format_point, plural

MAX_DIFFERENCES = 12
_GUARD_WIDTH = 60
MAX_SHOWN = 20
_DONE = {"merge": "merged", "pack": "packed", "unpack": "unpacked", "push": "pushed", "pull": "pulled"}


def _format_age(moment: float) -> str:
    seconds = time.time() - moment
    for length, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= length:
            return f"{plural(int(seconds // length), unit)} ago"
    return "just now"


def _format_environment(environment: Environment) -> str:
    return f"{environment.gpu or environment.cpu}, torch {environment.torch}, Python {environment.python}"


def _show_columns(out: Console, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table padded by hand, since rich is slow to lay out a thousand rows."""
    if not rows:
        return
    cells = [[plain(cell).plain.replace("\n", " ") for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    out.print(plain(lines[0], "bold"), soft_wrap=True)
    out.file.write("\n".join(lines[1:]) + "\n\n")


def show_listing(out: Console, report: ListReport) -> None:
    _show_bundles(out, report)
    rows = [
        (
            graph.key[:12],
            graph.role,
            len(graph.kernels),
            ",".join(graph.targets) or "-",
            filesize.decimal(graph.bytes),
            f"{graph.compile_seconds:.1f} s",
            clip(" and ".join(graph.guards) or "none", _GUARD_WIDTH),
        )
        for graph in report.graphs
    ]
    _show_columns(out, ["key", "graph", "kernels", "for", "size", "compile", "guards"], rows)
    _show_packages(out, report, shortened=True)
    _show_totals(out, report)


def show_details(out: Console, report: ListReport) -> None:
    _show_bundles(out, report)
    _show_columns(out, ["built from", ""], [each for each in report.details.items() if "\n" not in each[1]])
    for text in report.details.values():
        if "\n" in text:
            out.print(plain("\n".join(filter(str.strip, text.splitlines())) + "\n"))
    rows = [
        (
            graph.id,
            region.name,
            graph.mode,
            (graph.key or "-")[:12],
            ", ".join(graph.conditions) or "the whole range",
        )
        for region in report.regions
        for graph in region.graphs
    ]
    _show_columns(out, ["#", "frame", "mode", "key", "serves"], rows)
    for graph in report.graphs:
        _show_graph(out, graph)
    _show_packages(out, report, shortened=False)
    kernels = [(kernel.name, kernel.target, filesize.decimal(kernel.bytes)) for kernel in report.kernels]
    _show_columns(out, ["kernel", "for", "size"], kernels)
    tunings = [(Path(tuning.file).name.partition(".")[0][:24], tuning.choice) for tuning in report.autotuning]
    _show_columns(out, ["autotuned", "choice"], tunings)
    _show_totals(out, report)


def show_diff(out: Console, report: DiffReport) -> None:
    for finding in report.findings:
        show_finding(out, finding)
    rows = [
        (each.subject, *(clip("-" if text is None else text or '""', 70) for text in (each.a, each.b)))
        for each in report.differences[:MAX_DIFFERENCES]
    ]
    _show_columns(out, ["differs in", "A", "B"], rows)
    if (more := len(report.differences) - MAX_DIFFERENCES) > 0:
        labelled(out, "note", f"{more} more, which --json lists", "yellow", indent=0)
    show_closing(out, report)
    labelled(out, "graphs", f"{report.shared} in both, {report.only_a} only in A, {report.only_b} only in B", indent=0)
    labelled(out, "result", "no difference" if report.same else "they differ", indent=0)


def _show_bundles(out: Console, report: ListReport) -> None:
    headers = ["bundle", "model", "for", "graphs", "coverage", "size", "used"]
    rows = [_bundle_row(bundle, Path(report.path).resolve()) for bundle in report.bundles]
    if any(bundle.native for bundle in report.bundles):
        headers.append("native")
        rows = [(*row, bundle.native or "-") for row, bundle in zip(rows, report.bundles, strict=True)]
    _show_columns(out, headers, rows)


def _show_packages(out: Console, report: ListReport, shortened: bool) -> None:
    rows = []
    for package in report.native:
        name, guards = Path(package.file).relative_to(Path(report.path).resolve()), " and ".join(package.guards)
        guards = clip(guards, _GUARD_WIDTH) if shortened else guards
        rows.append((name, format_point(package.point), filesize.decimal(package.bytes), guards or "none"))
    _show_columns(out, ["native package", "exported at", "size", "guards"], rows)


def _bundle_row(bundle: ListedBundle, top: Path) -> tuple[object, ...]:
    name = str(Path(bundle.path).relative_to(top)) if Path(bundle.path) != top else top.name
    tail = (filesize.decimal(bundle.bytes), _format_age(bundle.last_used))
    if bundle.environment is None or bundle.coverage is None:
        return (name, "unreadable", "-", "-", "-", *tail)
    unproved = "recorded" if bundle.coverage.evidence == "recorded" else "not proved"
    verdict = {True: bundle.coverage.evidence, False: "incomplete", None: unproved}[bundle.coverage.complete]
    return (name, bundle.model, _format_environment(bundle.environment), bundle.coverage.graphs, verdict, *tail)


def _show_graph(out: Console, graph: ListedGraph) -> None:
    out.print(plain(short_path(graph.file), "bold"), soft_wrap=True)
    labelled(out, "graph", f"{graph.role}, {filesize.decimal(graph.bytes)}, compiled in {graph.compile_seconds:.1f} s")
    labelled(out, "guards", "\n".join(graph.guards) or "none")
    if graph.shapes:
        labelled(out, "shapes", "\n".join(graph.shapes))
    if graph.kernels:
        labelled(out, "kernels", f"{', '.join(graph.kernels)} ({', '.join(graph.targets) or 'unknown target'})")
    out.print()


def _show_totals(out: Console, report: ListReport) -> None:
    for finding in report.findings:
        show_finding(out, finding)
    show_closing(out, report)
    if len(report.bundles) == 1 and report.bundles[0].digest:
        labelled(out, "digest", report.bundles[0].digest, indent=0)
    parts = [plural(len(report.bundles), "bundle")] if report.bundles else []
    if report.graphs or report.kernels or report.autotuning:
        targets = Counter(kernel.target for kernel in report.kernels)
        kernels = plural(len(report.kernels), "kernel") + (f" ({', '.join(sorted(targets))})" if targets else "")
        parts += [plural(len(report.graphs), "graph"), kernels, plural(len(report.autotuning), "autotuning result")]
    if packages := sum(bundle.native or 0 for bundle in report.bundles):
        parts.append(plural(packages, "native package"))
    total = f"{', '.join(parts)}, {filesize.decimal(report.bytes)}" if parts else f"nothing to list in {report.path}"
    labelled(out, "total", total, indent=0)
    if report.seconds_saved:
        labelled(out, "saves", f"{report.seconds_saved:.1f} s of compiling, as torch recorded it", indent=0)


def show_verify(out: Console, report: VerifyReport) -> None:
    for finding in report.findings[:MAX_SHOWN]:
        show_finding(out, finding)
    _show_rest(out, len(report.findings))
    for file in report.quarantined[:MAX_SHOWN]:
        labelled(out, "set aside", short_path(file), indent=0)
    _show_rest(out, len(report.quarantined))
    show_closing(out, report)
    counts = {
        "by checksum": report.by_checksum,
        "by structure only": report.by_structure,
        "not at all": report.unchecked,
    }
    checked = [f"{plural(count, 'file')} {how}" for how, count in counts.items() if count]
    labelled(out, "checked", ", ".join(checked) or "nothing: it is empty", indent=0)
    if report.findings:
        labelled(out, "result", plural(len(report.findings), "bad file"), "red", indent=0)
    elif checked:
        labelled(out, "result", "no damage found", "green", indent=0)


def show_collect(out: Console, report: CollectReport) -> None:
    verb = "would remove" if report.dry_run else "removed"
    for title, units in ((verb, report.removed), ("spared", report.spared)):
        rows = [
            (short_path(unit.path), filesize.decimal(unit.bytes), _format_age(unit.last_used), unit.why)
            for unit in units[:MAX_SHOWN]
        ]
        _show_columns(out, [title, "size", "used", "because"], rows)
        _show_rest(out, len(units))
    for finding in report.findings:
        show_finding(out, finding)
    show_closing(out, report)
    freed = f"{verb} {plural(len(report.removed), 'item')} ({filesize.decimal(report.freed_bytes)})"
    labelled(out, "result", f"{freed}, leaving {filesize.decimal(report.kept_bytes)}", indent=0)


def show_shipped(out: Console, report: ShipReport) -> None:
    for finding in report.findings:
        show_finding(out, finding)
    show_closing(out, report)
    dropped = "" if report.duplicates is None else f", {plural(report.duplicates, 'duplicate')} dropped"
    size = f"{plural(report.files, 'file')}, {filesize.decimal(report.bytes)}{dropped}"
    labelled(out, _DONE[report.command.split()[1]], f"{report.target} ({size})", indent=0)
    labelled(out, "for", _format_environment(report.environment), indent=0)
    labelled(out, "digest", report.digest, indent=0)


def show_key(out: Console, report: KeyReport) -> None:
    out.print(plain(report.key), soft_wrap=True)


def _show_rest(out: Console, count: int) -> None:
    if count > MAX_SHOWN:
        labelled(out, "note", f"{count - MAX_SHOWN:,} more, which --json lists", "yellow", indent=0)
