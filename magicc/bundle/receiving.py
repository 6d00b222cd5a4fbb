"""Put a bundle that comes from elsewhere in its place: whole, or not at all."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from magicc.bundle.layout import INCOMING
from magicc.bundle.staging import staging_for, swap_in
from magicc.bundle.strangers import require_replaceable


@contextmanager
def receiving(out: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """An empty folder that becomes `out` if the block ends well. Its parent is free for scratch files."""
    with staging_for(out, on_wait) as staging:
        scratch = staging.out.with_name(f".{staging.out.name}{INCOMING}")
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
        try:
            (bundle := scratch / "bundle").mkdir(parents=True)
            yield bundle
            require_replaceable(staging.out)  # again, as a download takes long
            swap_in(bundle, staging.out)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
