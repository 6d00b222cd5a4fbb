"""`magicc run`: each miss as it happens, and a summary at the end."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.text import Text

from magicc.explain.run.records import Miss, RunReport
from magicc.location import Location
from magicc.record.terminal import show_recording
from magicc.report.records import Finding
from magicc.report.terminal import labelled, plain, short_path, show_finding
from magicc.shapes.words import plural
from magicc.trace.outcome import Counts


class Announcer:
    """Shows a miss in five lines or fewer, or in one if another rank has had the same. Findings are always shown."""

    def __init__(self, out: Console, quiet: bool = False, verbose: bool = False) -> None:
        self._out = out
        self._is_quiet = quiet
        self._is_verbose = verbose and not quiet
        self._shown: set[tuple[object, ...]] = set()

    def __call__(self, news: Miss | Finding | str) -> None:
        with _in_one_write(self._out):
            if isinstance(news, Finding):
                show_finding(self._out, news)
            elif isinstance(news, Miss) and not self._is_quiet:
                self._show_miss(news)
            elif self._is_verbose:
                labelled(self._out, "magicc", news, indent=0)

    def _show_miss(self, miss: Miss) -> None:
        out, identity = self._out, (miss.reason, miss.because, miss.frame, miss.backward)
        head = Text.assemble((f"miss[{miss.reason}]", "bold yellow"), ": ", plain(_headline(miss), "bold"))
        if identity in self._shown and not self._is_verbose:
            out.print(head + Text(", as above"))
            return
        self._shown.add(identity)
        out.print(head)
        if miss.location:
            place = Location(short_path(miss.location.file), miss.location.line)
            line = Text.assemble(("  --> ", "blue"), plain(f"{place}  {miss.location.text}".rstrip()))
            out.print(line, no_wrap=out.is_terminal, overflow="ellipsis" if out.is_terminal else None)
        labelled(out, "because", _one_line(miss.because))
        if self._is_verbose:
            for cause in miss.also:
                labelled(out, "also", _one_line(cause.because))
        elif miss.also:
            more = f", and {len(miss.also) - 1} more" if len(miss.also) > 1 else ""
            labelled(out, "also", _one_line(miss.also[0].because) + more)
        labelled(out, "fix", miss.fix)


def show_run(out: Console, report: RunReport) -> None:
    with _in_one_write(out):
        if report.recording:
            show_recording(out, report.recording)
        _show_summary(out, report)


@contextmanager
def _in_one_write(out: Console) -> Iterator[None]:
    """Print the block in one write, so that the command's own lines cannot split it. A closed stderr is ignored."""
    with out.capture() as text:
        yield
    with suppress(OSError):
        os.write(sys.stderr.fileno(), text.get().encode(out.encoding, "backslashreplace"))


def _show_summary(out: Console, report: RunReport) -> None:
    for note in report.notes:
        labelled(out, "note", note, "yellow", indent=0)
    if report.unguarded:
        checked = f"requests to {', '.join(report.unguarded)} were checked against what the graphs assume"
        labelled(out, "unguarded", checked, indent=0)
    if report.misses:
        reasons = Counter(miss.reason for miss in report.misses).most_common()
        listed = ", ".join(f"{count} {reason}" for reason, count in reasons)
        seconds = sum(miss.seconds or 0 for miss in report.misses)
        labelled(out, "misses", f"{listed}; {seconds:.1f} s lost in all", "yellow", indent=0)
    counts = report.counts
    if counts.traces or counts.missed or report.hits:
        seen = f"{plural(counts.traces, 'trace')}, {plural(report.hits, 'hit')}, {_work(counts, with_zeros=True)}"
        style = "red" if not report.is_clean else "yellow" if counts.missed or report.notes else "green"
        labelled(out, "magicc", seen, style, indent=0)
    if report.strict and not report.is_clean:
        why = "something was compiled" if counts.missed else "see the error above"
        labelled(out, "strict", f"failed: {why}", "red", indent=0)
    elif not (report.is_clean or report.status):
        status = "not ok: see the error above. The exit status 0 is the command's own; --strict would make it 1"
        labelled(out, "magicc", status, "red", indent=0)


def _headline(miss: Miss) -> str:
    subject = miss.frame or miss.region or "the program"
    subject = f"the backward of {subject}" if miss.backward else subject
    rank = "" if miss.rank is None else f" on rank {miss.rank}"
    lost = "" if miss.seconds is None else f" ({miss.seconds:.1f} s lost)"
    what = "compiled" if miss.counts.graph_compiles else f"needed {_work(miss.counts, with_zeros=False)}"
    return f"{subject} {what}{f' in call {miss.call}' if miss.call else ''}{rank}{lost}"


def _work(counts: Counts, with_zeros: bool) -> str:
    kinds = {"graph compile": counts.graph_compiles, "kernel build": counts.kernel_builds, "autotune": counts.autotunes}
    return ", ".join(plural(count, noun) for noun, count in kinds.items() if count or with_zeros)


def _one_line(text: str) -> str:
    return " ".join(text.split())
