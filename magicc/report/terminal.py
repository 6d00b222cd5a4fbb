"""The parts that each feature builds its terminal output from: findings, errors, tables and progress."""

import io
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from magicc.errors import MagiccError
from magicc.location import Location
from magicc.prove.records import Coverage
from magicc.report.progress import SILENCE_SECONDS, Progress, Stage
from magicc.report.records import Finding, NativeSummary, Report
from magicc.report.wording import finding_details, format_coverage, one_line, visible
from magicc.shapes.point import plural
from magicc.trace.tiers import TIERS, FrameTier

_LOGGED = ("cache-miss", "eager-fallback", "uncacheable")  # torch's warnings often say why
_COLOURS = {True: "green", False: "red", None: "yellow"}
_PIPE_WIDTH = 200
_STEP_LINE_SECONDS = 5


def console(stderr: bool = False) -> Console:
    """A console without markup, emoji or highlighting, so that `[red]` shows as typed. It wraps only on a terminal."""
    if isinstance(stream := sys.stderr if stderr else sys.stdout, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.soft_wrap = not made.is_terminal
    return made


def transcript(show: Callable[[Console], None]) -> str:
    """What `show` would print into a pipe."""
    text = io.StringIO()
    show(Console(file=text, markup=False, emoji=False, highlight=False, force_terminal=False, soft_wrap=True))
    return text.getvalue()


def plain(text: object, style: str = "") -> Text:
    """Text that cannot move the cursor or recolour the terminal."""
    return Text(visible(text), style=style)


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def labelled(out: Console, label: str, text: object, style: str = "", indent: int = 2) -> None:
    """A label and its text, which wraps under itself on a terminal."""
    head, lines = f"{' ' * indent}{label:<10} ", visible(text).rstrip().split("\n")
    if out.is_terminal:
        # A path that is broken over two lines cannot be copied.
        wrapper = textwrap.TextWrapper(max(20, out.width - len(head)), break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line) or [""]]
    for at, line in enumerate(lines):
        out.print(Text.assemble((" " * len(head) if at else head, "bold"), (line.rstrip(), style)), soft_wrap=True)


def short_path(file: str) -> str:
    path = Path(file)
    if path.is_absolute() and "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def show_error(out: Console, error: MagiccError) -> None:
    _headline(out, "error", error.code, error.message, error.location)
    for line in error.context:
        out.print(plain(f"      {line}"), soft_wrap=True)
    if error.hint:
        labelled(out, "hint", error.hint)


def show_finding(out: Console, finding: Finding) -> None:
    # One code can stand for a crash or a wrong result, and only the second goes unnoticed in production.
    mark = f" ({finding.effect})" if finding.effect == "wrong-result" else ""
    _headline(out, finding.severity, finding.code, finding.message + mark, finding.location)
    for label, text in finding_details(finding):
        labelled(out, label, text)
    out.print()


def _show_accepted(out: Console, report: Report) -> None:
    for each in report.accepted:
        finding, place = each.finding, each.finding.location
        where = f" at {one_line(Location(short_path(place.file), place.line))}" if place else ""
        labelled(out, "accepted", f"{finding.code}{where}: {finding.message}\nreason: {each.reason}", indent=0)


def _show_coverage(out: Console, coverage: Coverage, label: str = "coverage", noun: str = "graph") -> None:
    labelled(out, label, format_coverage(coverage, noun), _COLOURS[coverage.complete], indent=0)


def show_native(out: Console, native: NativeSummary) -> None:
    if native.coverage:
        _show_coverage(out, native.coverage, "native", "package")
    for part in native.left:
        labelled(out, "not native", f"a lower tier serves {part}", "yellow", indent=0)


def show_frames(out: Console, frames: Sequence[FrameTier]) -> None:
    for tier in TIERS[::-1]:
        own = [frame for frame in frames if frame.tier == tier]
        if own and tier != "cached":
            named = (f"{frame.name} ({plural(frame.graphs, 'graph')})" for frame in own)
            labelled(out, "no trace", f"{tier}: {'; '.join(named)}", "green", indent=0)
        for frame in own:
            if tier == "cached":
                labelled(out, "traced", f"{frame.name}, because {frame.why}", "yellow", indent=0)


def show_closing(out: Console, report: Report) -> None:
    _show_accepted(out, report)
    for note in report.notes:
        labelled(out, "note", note, "yellow", indent=0)
    if report.coverage:
        _show_coverage(out, report.coverage)
    if report.log and any(finding.fault or finding.code in _LOGGED for finding in report.findings):
        labelled(out, "log", report.log, indent=0)


def _headline(out: Console, severity: str, code: str, message: str, location: Location | None) -> None:
    colour = "bold red" if severity == "error" else "bold yellow"
    out.print(Text.assemble((f"{severity}[{code}]", colour), ": ", plain(message, "bold")))
    if location:
        place = Location(short_path(location.file), location.line)
        line = Text.assemble(("  --> ", "blue"), plain(one_line(place)), plain(f"  {location.text.strip()}".rstrip()))
        out.print(line, no_wrap=out.is_terminal, overflow="ellipsis" if out.is_terminal else None)


def show_table(out: Console, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with columns of numbers aligned to the right."""
    from rich.table import Table

    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for at, header in enumerate(headers):
        numeric = all(isinstance(row[at], int | float) for row in rows)
        table.add_column(plain(header), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    options = out.options.update(width=out.width if out.is_terminal else _PIPE_WIDTH)
    for segments in out.render_lines(table, options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line)
    out.print()


@contextmanager
def shown_progress(quiet: bool, verbose: bool, doing: str = "Starting") -> Iterator[Progress]:
    """`doing` names the work before the first stage. A pipe hears of it only if it takes long."""
    out = console(stderr=True)
    if quiet:
        yield Progress()
    elif verbose or not out.is_terminal:
        lines, ended = _Lines(out, doing, verbose), threading.Event()
        threading.Thread(target=lines.break_silences, args=(ended,), daemon=True).start()
        try:
            yield lines
        finally:
            ended.set()
    else:
        from rich.live import Live  # slow to import, and an error message has no use for it

        bar = _Bar(doing)
        with Live(bar, console=out, transient=True, refresh_per_second=8):
            yield bar


class _Lines(Progress):
    """A line for each stage, and for a step only after a pause, so that a log stays short."""

    def __init__(self, out: Console, doing: str, verbose: bool) -> None:
        self._out = out
        self._verbose = verbose
        self._lock = threading.Lock()
        self._stage = Stage(doing)
        self._printed = self._stage.started

    def stage(self, title: str, steps: int | None = None) -> None:
        with self._lock:
            if title != self._stage.title:
                self._stage = Stage(title)
                self._print(title)
            self._stage.steps += steps or 0

    def step(self, detail: str) -> None:
        with self._lock:
            self._stage.advance(now := time.monotonic())
            if self._verbose or now - self._printed >= _STEP_LINE_SECONDS:
                self._print(f"  [{self._stage.count}] {detail} ({self._stage.timing(now)})")

    def break_silences(self, ended: threading.Event) -> None:
        while not ended.wait(max(0, self._printed + SILENCE_SECONDS - time.monotonic())):
            with self._lock:
                stage, now = self._stage, time.monotonic()
                if now - self._printed >= SILENCE_SECONDS:
                    self._print(f"  {f'[{stage.count}] ' if stage.count else ''}{stage.title} ({stage.timing(now)})")

    def _print(self, line: str) -> None:
        self._printed = time.monotonic()
        self._out.print(plain(line))


class _Bar(Progress):
    """One line on a terminal, which rich draws again and again."""

    def __init__(self, doing: str) -> None:
        self._lock = threading.Lock()
        self._stage, self._detail = Stage(doing), ""

    def stage(self, title: str, steps: int | None = None) -> None:
        if title != self._stage.title:
            self._stage, self._detail = Stage(title), ""
        self._stage.steps += steps or 0

    def step(self, detail: str) -> None:
        with self._lock:
            self._stage.advance(time.monotonic())
            self._detail = detail

    def __rich__(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        stage, row = self._stage, Table.grid(padding=(0, 1))
        figures = f"{stage.count} {stage.timing(time.monotonic())}".strip()
        detail = plain(one_line(self._detail), "dim")
        detail.no_wrap, detail.overflow = True, "ellipsis"
        for is_fixed in (True, True, True, False):
            row.add_column(no_wrap=is_fixed)
        bar = ProgressBar(stage.steps or None, stage.done, width=12)
        row.add_row(plain(clip(one_line(stage.title), 40)), bar, plain(figures), detail)
        return row
