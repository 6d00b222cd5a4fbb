"""The stub of a `program:` config, for a recording whose inner calls do not tell its requests."""

import re
from collections.abc import Sequence

from magicc.config.edit import section
from magicc.config.records import Config
from magicc.record.draft.calls import Calls
from magicc.record.draft.config import comment
from magicc.starter.init import Drafted
from magicc.trace.call import arguments_of, of_kind

PROGRAM_FILE = "magicc_program.py"
# A recording has only an object's class. One of these changes with each call, so no copy of it fits another.
_HOLDS_STATE = re.compile("cache|state|buffer|memory", re.IGNORECASE)
_SOURCE = '''def build():
    """Set the program up as the recorded command does, with its own calls of torch.compile."""

    def request():
        """Take each of the config's sizes as a keyword, serve one request, and return its result."""

    raise NotImplementedError("fill in magicc_program.py, and end `build` with `return request`")
'''


def stateful_argument(calls: Calls) -> str | None:
    """The class of an argument that only the program can build for each request."""
    roots = [root for form in {request.form for request, _ in calls.counts} for root in arguments_of(calls.forms[form])]
    classes = sorted({str(each.part.value) for each in of_kind(roots, "object")})
    return next(filter(_HOLDS_STATE.search, classes), None)


def program_stub(config: Config, regions: Sequence[Drafted], why: str) -> tuple[str, dict[str, str]]:
    """The config's text, and the files beside it. It declares no size, since the recording saw none of a request."""
    seen = [
        f"{each.region}: {', '.join(f'{name} {values}' for name, values in each.sizes.items()) or 'one shape'}"
        for each in regions
    ]
    advice = "Name the sizes of a request as its caller knows them, such as a batch or a prompt's length."
    blocks = [
        "".join(comment([f"A stub to fill in: {why}."])),
        section("program", f"{PROGRAM_FILE}:build"),
        section("device", config.device),
        "".join(comment([f"{advice} The recording has only those of the inner calls:", *seen])) + "sizes: {}\n",
    ]
    kept = {"threads": config.threads, "env": config.env, "gpu_indices": list(config.gpu_indices)}
    blocks += [section(key, value) for key, value in kept.items() if value]
    return "\n".join(blocks), {PROGRAM_FILE: _SOURCE}
