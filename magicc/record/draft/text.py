"""A drafted config as a file for people to read and edit."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from magicc.config.dump import to_document
from magicc.config.records import Config, Program
from magicc.config.writing import section
from magicc.record.draft.calls import Calls
from magicc.record.draft.names import PROCESSES, VARIANT
from magicc.record.draft.ranges import format_values
from magicc.record.draft.requests import Draft
from magicc.shapes.words import plural
from magicc.starter.records import Drafted

_ALWAYS = ("device", "modes", "inputs")
_COMMENTS = {
    "command": "magicc starts this, stops it at the region's first call, and sends the region requests of its own.",
    "sizes": "From the least to the most that was recorded. Widen them to all that production may send.",
    "where": "These held in every recorded call. Remove those that held by chance.",
    "first": "The first recorded request.",
    "settings": "What the program had changed from torch's defaults.",
    "threads": "As recorded. A CPU graph is compiled for its thread count.",
    "max_graphs": "Sizes of 0 and 1, and static shapes, each take graphs of their own.",
}
_SIZES = {
    VARIANT: "`variant` picks a branch of the inputs function.",
    PROCESSES: "`processes` only gives the config its ranks: each of them may get any request.",
}


def summary_of(draft: Draft, calls: Calls) -> Drafted:
    config, found, parallel = draft.config, calls.region.importable, draft.config.context_parallel
    ranks = None
    if parallel:
        shared = f"sharing {' + '.join(parallel.over)} ({parallel.split})"
        ranks = f"{parallel.sizes[0]}, {'each with any request' if parallel.over == (PROCESSES,) else shared}"
    return Drafted(
        region=calls.region.name,
        subject=f"`{config.model}`" if isinstance(config.model, Program) or not found else found.module,
        calls=draft.calls,
        recorded=calls.recording.calls[calls.region.name],
        sizes={size.name: format_values(size) for size in config.sizes if size.name != PROCESSES},
        relations=draft.relations,
        ranks=ranks,
    )


def config_text(draft: Draft, summary: Drafted) -> str:
    config, notes = draft.config, draft.notes
    heading = f"Drafted from {plural(summary.calls, 'recorded call')} of {summary.region}."
    document = to_document(config)
    compile = None if isinstance(config.model, Program) else dict[str, bool]()
    defaults = to_document(Config(config.folder, config.model, config.inputs, compile=compile))
    blocks = ["".join(_comment([heading, *(f"Note: {note}." for note in notes)]))]
    for key, value in document.items():
        if key in ("model", "command", *_ALWAYS) or value != defaults.get(key):
            remarks = [text for name, text in _SIZES.items() if key == "sizes" and name in value]
            comment = "".join(_comment([*filter(None, [_COMMENTS.get(key)]), *remarks]))
            blocks.append(comment + section(key, value, inline=key in ("modes", "first", "compile", "gpu_indices")))
    return "\n".join(blocks)


def _comment(paragraphs: Sequence[str]) -> Iterator[str]:
    for paragraph in paragraphs:
        printable = "".join(character if character.isprintable() else "?" for character in paragraph)
        yield from (f"# {line}\n" for line in wrap(printable, 118))
