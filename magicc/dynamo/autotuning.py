"""Make autotuning results follow a cache that has moved."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from magicc.dynamo.patches import Around, Patch, directly


@cache
def find_results_in_this_cache() -> None:
    """Look for autotuning results in the current cache, not in the folder where a kernel was compiled."""

    def check(original: Around, configs: Any, filename: str | None, *args: Any, **kwargs: Any) -> Any:
        if filename is not None and Path(filename).name[1:3] == Path(filename).parent.name:
            filename = str(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], *Path(filename).parts[-2:]))
        return original(configs, filename, *args, **kwargs)

    def run(original: Around, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        tuner.cache_results = True  # a kernel that was decorated before `load` has not seen TRITON_CACHE_AUTOTUNING
        return original(tuner, *args, **kwargs)

    Patch.FIND_RESULT.listen(check)
    Patch.TRITON_RUN.listen(run, directly)
