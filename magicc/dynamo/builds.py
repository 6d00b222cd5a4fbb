"""How C++ kernels are built."""

import os
import shlex
from functools import cache
from pathlib import Path
from typing import Any

from magicc.dynamo.patches import Around, Patch


@cache
def build_atomically() -> None:
    """Link under a temporary name. torch links in place, so a killed worker would leave a cut library."""

    def run(original: Around, command: str, *args: Any, **kwargs: Any) -> Any:
        words = shlex.split(command)
        if "-o" not in words or not Path(target := words[words.index("-o") + 1]).is_absolute():
            return original(command, *args, **kwargs)
        partial = words[words.index("-o") + 1] = f"{target}.{os.getpid()}.tmp"
        result = original(shlex.join(words), *args, **kwargs)
        Path(partial).replace(target)
        return result

    Patch.RUN_COMPILER.listen(run)


@cache
def skip_precompiled_header() -> None:
    """torch builds a 150 MB header on a new host before it finds that no kernel needs building.

    Its setting for this is part of every key and kernel name, and warming is three times faster with it on.
    """
    Patch.PRECOMPILE_HEADER.listen(lambda *args, **kwargs: None)
