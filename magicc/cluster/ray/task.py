"""The function that Ray runs. It travels by value and needs only the standard library, since it brings magicc."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# The files of a task's folder.
CODE, TREE, JOB, SEEDS, ANSWER, BUNDLE, LOG = "code", "tree", "job.json", "seeds", "answer.json", "out.tar.zst", "log"
_KEPT_LOG_BYTES = 1 << 20

Result = tuple[str | None, bytes | None, str]  # the answer, the packed bundle and the log


def run_task(module: str, shipment: bytes, job: str, *seeds: bytes | None) -> Result:
    """Run `python -m module FOLDER`, which cleans up and ends when its stdin closes: also if this worker is killed."""
    folder = Path(tempfile.mkdtemp(prefix="magicc-task-")).resolve()
    with zipfile.ZipFile(io.BytesIO(shipment)) as archive:
        for member in archive.infolist():
            Path(archive.extract(member, folder)).chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    (folder / JOB).write_text(job)
    (folder / SEEDS).mkdir()
    for at, seed in enumerate(filter(None, seeds)):
        (folder / SEEDS / f"{at:06}").write_bytes(seed)
    paths = os.pathsep.join(filter(None, [str(folder / CODE), os.environ.get("PYTHONPATH")]))
    with (
        (folder / LOG).open("ab") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(folder)],
            env={**os.environ, "PYTHONPATH": paths, "MAGICC_HOME": str(folder / "home")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        ) as child,
    ):
        assert child.stdout is not None
        is_done = bool(child.stdout.readline())
        text = (folder / LOG).read_bytes()[-_KEPT_LOG_BYTES:].decode(errors="replace")
        answer = (folder / ANSWER).read_text() if is_done else None
        bundle = (folder / BUNDLE).read_bytes() if is_done and (folder / BUNDLE).exists() else None
    shutil.rmtree(folder, ignore_errors=True)
    if not is_done and child.returncode < 0:
        raise ChildProcessError(f"magicc was killed by signal {-child.returncode}")  # Ray tries again
    return answer, bundle, text
