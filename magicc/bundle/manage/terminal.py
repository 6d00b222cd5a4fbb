"""The reports of the `cache` subcommands that check, change or ship something."""

from rich import filesize
from rich.console import Console

from magicc.bundle.manage.records import CollectReport, KeyReport, ShipReport, VerifyReport
from magicc.bundle.manage.terminal_listing import format_age, format_environment, show_columns
from magicc.report.terminal.console import labelled, plain
from magicc.report.terminal.diagnostics import short_path, show_closing, show_finding
from magicc.shapes.words import plural

MAX_SHOWN = 20
_DONE = {"merge": "merged", "pack": "packed", "unpack": "unpacked", "push": "pushed", "pull": "pulled"}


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
            (short_path(unit.path), filesize.decimal(unit.bytes), format_age(unit.last_used), unit.why)
            for unit in units[:MAX_SHOWN]
        ]
        show_columns(out, [title, "size", "used", "because"], rows)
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
    labelled(out, "for", format_environment(report.environment), indent=0)
    labelled(out, "digest", report.digest, indent=0)


def show_key(out: Console, report: KeyReport) -> None:
    out.print(plain(report.key), soft_wrap=True)


def _show_rest(out: Console, count: int) -> None:
    if count > MAX_SHOWN:
        labelled(out, "note", f"{count - MAX_SHOWN:,} more, which --json lists", "yellow", indent=0)
