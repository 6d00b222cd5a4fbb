"""`python -m magicc.cluster.ray.node FOLDER`: one task of `warm --ray`, on a node. Started by `task.py`."""

import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import psutil

from magicc.bundle.archive import Limits
from magicc.bundle.files import TRACES, list_artifacts
from magicc.bundle.manifest import read_manifest, write_manifest
from magicc.bundle.remote.ship import ThisMachine, pack, unpack
from magicc.bundle.remote.warm import warm_and_validate
from magicc.cluster.ray.task import ANSWER, BUNDLE, JOB, SEEDS, TREE
from magicc.cluster.records import FleetReport, NodeAnswer, NodeJob, WarmOrder
from magicc.codec import decode, encode
from magicc.config.load import load_config
from magicc.errors import MagiccError
from magicc.procs.capacity import usable_cores
from magicc.procs.job import Refusal
from magicc.procs.launcher import Launcher
from magicc.prove.session import Options, Session
from magicc.prove.warm import Reuse, warm

T = TypeVar("T")


def answer(folder: Path) -> NodeAnswer:
    job = decode(NodeJob, json.loads((folder / JOB).read_text()))
    if job.order is None:
        cores = min(usable_cores(), psutil.cpu_count(logical=False) or 1)
        return NodeAnswer(environment=ThisMachine()([job.device])[job.device], cores=cores)
    tree = f"{folder / TREE}"
    Path(tree + job.cwd).mkdir(parents=True, exist_ok=True)
    os.chdir(tree + job.cwd)
    shipped, *own = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join([shipped, *(tree + each for each in job.import_folders), *own])
    report = _warm(job, replace(job.order, config_file=tree + job.order.config_file), folder)
    if report.bundle:
        if not report.unchanged:
            _name_as_on_the_driver(Path(report.bundle), tree)
        report = replace(report, digest=pack(Path(report.bundle), folder / BUNDLE).digest)
    return NodeAnswer(report)


def _warm(job: NodeJob, order: WarmOrder, folder: Path) -> FleetReport:
    config, out = load_config(Path(order.config_file), order.overrides), folder / "bundle"
    archives = sorted((folder / SEEDS).iterdir())

    def seeds(session: Session) -> Sequence[Path]:
        return [Path(unpack(file, file.with_suffix(".bundle"), None, Limits()).target) for file in archives]

    with Launcher(config.environ) as launcher:
        options = Options(job.jobs, launcher=launcher, cores=job.cpus)
        if job.for_remote:
            return warm_and_validate(config, order, out, seeds, options)
        return warm(config, out, options, native=order.native, shard=order.shard, reuse=Reuse(seeds))


def _name_as_on_the_driver(bundle: Path, tree: str) -> None:
    """Rewrite the bundle's paths to the driver's, since the copy under `tree` ends with this task."""
    manifest = _without(tree, read_manifest(bundle))
    (bundle / TRACES).write_text((bundle / TRACES).read_text().replace(json.dumps(tree)[1:-1], ""))
    write_manifest(bundle, replace(manifest, files=list_artifacts(bundle)))


def _without(tree: str, record: T) -> T:
    return decode(type(record), json.loads(json.dumps(encode(record)).replace(json.dumps(tree)[1:-1], "")))


def _interrupt_when_stdin_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


def main(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Ray's workers ignore it, and that is inherited
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    with suppress(KeyboardInterrupt):
        threading.Thread(target=_interrupt_when_stdin_closes, daemon=True).start()
        try:
            result = answer(folder)
        except MagiccError as error:
            refusal = Refusal(error.exit_code, error.code, error.message, error.location, error.context, error.hint)
            result = NodeAnswer(refusal=refusal)
        for log in (folder / "home").glob("logs/*.log"):
            sys.stderr.write(log.read_text(errors="replace"))
        sys.stderr.flush()
        (folder / ANSWER).write_text(json.dumps(encode(_without(str(folder / TREE), result))))
        print("done", flush=True)
        threading.Event().wait()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
