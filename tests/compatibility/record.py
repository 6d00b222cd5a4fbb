"""Write the golden files that are missing: `PYTHONPATH=CHECKOUT:tests python -P -m compatibility.record`.

Those of a release are never written again, since they would then pin whatever the code has come to do.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

from compatibility.runs import RUNS, Runner
from compatibility.surface import surface
from compatibility.workspace import GOLDEN


def record():
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder))
        sources = {name: partial(runner.golden, name) for name in RUNS} | {"surface": surface}
        for name, source in sources.items():
            if not (file := GOLDEN / f"{name}.json").exists():
                file.write_text(json.dumps(source(), indent=1) + "\n")
                print(file)


if __name__ == "__main__":
    record()
