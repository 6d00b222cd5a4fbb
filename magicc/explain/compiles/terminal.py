"""Causes and misses on a terminal, in at most 8 lines each."""

import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from magicc.explain.compiles.records import CauseSummary, CompilesReport
from magicc.location import Location
from magicc.report.records import Finding
from magicc.report.terminal import clip, labelled, plain, short_path, show_finding
from magicc.report.wording import finding_details, one_line
from magicc.shapes.point import format_ranks

SLOW_SECONDS = 1.0  # of a start whose graphs are all found
_MAX_LINES = 8
_LABEL_WIDTH = 13


def show_block(
    out: Console, tag: str, headline: str, location: Location | None, details: Sequence[tuple[str, str]]
) -> None:
    """The fix is never cut. On a narrow terminal the other details are, from the last."""
    head = Text.assemble((tag, "bold yellow"), ": ", plain(one_line(headline), "bold"))
    out.print(head)
    if location:
        place = Location(short_path(location.file), location.line)
        line = Text.assemble(("  --> ", "blue"), plain(clip(one_line(f"{place}  {location.text}".rstrip()), 240)))
        out.print(line, no_wrap=out.is_terminal, overflow="ellipsis" if out.is_terminal else None)
    texts = [" ".join(text.split()) for _, text in details]
    if out.is_terminal:
        width = max(20, out.width - _LABEL_WIDTH)
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        spare = _MAX_LINES - len(head.wrap(out, out.width)) - bool(location)
        spare -= sum(len(wrapper.wrap(text)) for text in texts)
        for at in reversed(range(len(details))):
            if spare < 0 and details[at][0] != "fix":
                lines = len(wrapper.wrap(texts[at]))
                kept = max(1, lines + spare)
                texts[at] = " ".join(
                    textwrap.wrap(texts[at], width, max_lines=kept, placeholder=" ...", break_on_hyphens=False)
                )
                spare += lines - kept
    for (label, _), text in zip(details, texts, strict=True):
        if text:
            labelled(out, label, text)


def show_cause(out: Console, cause: CauseSummary, is_verbose: bool = False) -> None:
    label = "also" if cause.level == "miss" else "seen"
    details = [("because", cause.because), *((label, each) for each in further(cause.also, is_verbose))]
    headline = f"{cause.message}{_on_ranks(cause)}" + (f" ({cause.seconds:.1f} s)" if cause.seconds >= 0.05 else "")
    show_block(out, f"{cause.level}[{cause.code}]", headline, cause.location, [*details, ("fix", cause.fix)])


def show_briefly(out: Console, finding: Finding) -> None:
    """An error is never cut."""
    if finding.severity == "warning":
        show_block(out, f"warning[{finding.code}]", finding.message, finding.location, finding_details(finding))
    else:
        show_finding(out, finding)


def further(also: Sequence[str], is_verbose: bool) -> Sequence[str]:
    if is_verbose or len(also) < 2:
        return also
    return [f"{also[0]}, and {len(also) - 1} more"]


def show_repeats(out: Console, report: CompilesReport) -> None:
    """After each cause has been shown once: how often it came."""
    for cause in report.causes:
        if cause.level == "miss" and (cause.count > 1 or len(cause.ranks) > 1) and cause.code != "retrace":
            subject = f" for {cause.changed.expression}" if cause.changed else ""
            labelled(out, "in all", f"{cause.message}{subject}{_on_ranks(cause)} ({cause.seconds:.1f} s)", indent=0)


def show_slow_start(out: Console, report: CompilesReport) -> None:
    for cause in report.causes:
        if cause.code == "tracing" and cause.seconds >= SLOW_SECONDS:
            labelled(out, "hits", f"the graphs on disk still cost {cause.seconds:.1f} s: {cause.because}", indent=0)
            labelled(out, "faster", cause.fix, indent=0)


def _on_ranks(cause: CauseSummary) -> str:
    return f" on {format_ranks(cause.ranks)}" if cause.ranks else ""
