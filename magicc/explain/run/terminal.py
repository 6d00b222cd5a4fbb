"""`magicc run`: each miss as it happens, and a summary at the end."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console

from magicc.explain.compiles.records import Miss
from magicc.explain.compiles.terminal import (
    further,
    show_block,
    show_briefly,
    show_cause,
    show_repeats,
    show_slow_start,
)
from magicc.explain.run.records import RunReport
from magicc.explain.run.underway import LongCompile
from magicc.record.terminal import show_recording
from magicc.report.records import Finding
from magicc.report.terminal import labelled, show_frames
from magicc.shapes.point import plural
from magicc.trace.outcome import Counts

_MAX_REPEATS = 3


class Announcer:
    """Shows the first miss of each cause, and leaves the rest to the summary. Findings are always shown."""

    def __init__(self, out: Console, quiet: bool = False, verbose: bool = False) -> None:
        self._out = out
        self._is_quiet = quiet
        self._is_verbose = verbose and not quiet
        self._shown: Counter[int | None] = Counter()

    def __call__(self, news: Miss | Finding | LongCompile | str) -> None:
        with _in_one_write(self._out):
            if isinstance(news, Finding):
                show_briefly(self._out, news)
            elif isinstance(news, Miss) and not self._is_quiet:
                self._show_miss(news)
            elif self._is_verbose or (isinstance(news, LongCompile) and not self._is_quiet):
                labelled(self._out, "magicc", str(news), indent=0)

    def _show_miss(self, miss: Miss) -> None:
        self._shown[miss.cause] += 1
        tag, times = f"miss[{miss.reason}]", self._shown[miss.cause]
        if times == 1 or self._is_verbose:
            also = further([cause.because for cause in miss.also], self._is_verbose)
            details = [("because", miss.because), *(("also", each) for each in also), ("fix", miss.fix)]
            show_block(self._out, tag, _headline(miss), miss.location, details)
        elif times <= _MAX_REPEATS and not miss.changed:
            show_block(self._out, tag, f"{_headline(miss)}, as above", None, ())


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
    for cause in report.causes:
        if cause.code == "retrace" and cause.level == "miss":
            show_cause(out, cause)
    show_repeats(out, report)
    show_slow_start(out, report)
    if report.bundle:
        show_frames(out, report.frames)
    if report.bundle and report.startup:
        phases = (f"{name} {seconds:.2f} s" for name, seconds in report.startup.items() if seconds >= 0.005)
        labelled(out, "start", ", ".join(phases), indent=0)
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
        style = (
            "red" if not report.is_clean else "yellow" if report.misses or report.findings or report.notes else "green"
        )
        labelled(out, "magicc", seen, style, indent=0)
    if (update := report.update) and update.files:
        anew = f", in place of the earlier bundle: {update.replaced}" if update.replaced else ""
        added = f"{plural(update.graphs, 'graph')} and {plural(update.files, 'file')} in all"
        labelled(out, "updated", f"{report.bundle} with {added}{anew}", indent=0)
    if report.strict and not report.is_clean:
        why = "a cache is bypassed in every process" if report.has_repeated_work else "see the error above"
        why = "something was compiled" if counts.missed else why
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
    if not miss.counts.missed:
        what = "was traced again" if miss.changed else "repeated part of its compile"
    return f"{subject} {what}{f' in call {miss.call}' if miss.call else ''}{rank}{lost}"


def _work(counts: Counts, with_zeros: bool) -> str:
    kinds = {"graph compile": counts.graph_compiles, "kernel build": counts.kernel_builds, "autotune": counts.autotunes}
    return ", ".join(plural(count, noun) for noun, count in kinds.items() if count or with_zeros)
