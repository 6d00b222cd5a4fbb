"""Send jobs to a cluster's nodes with the files that they need, and read their answers."""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.fingerprint import portable, source_root
from magicc.bundle.manifest import is_bundle
from magicc.cluster.ray.client import Cluster, Lost, RayNode, Task
from magicc.cluster.ray.task import CODE, TREE, Result
from magicc.cluster.records import NodeAnswer, NodeJob, WarmOrder
from magicc.codec import decode, encode
from magicc.config.load import config_file_of
from magicc.config.records import Command, Config, Reference
from magicc.errors import InputError
from magicc.report.progress import Progress

NODE_MODULE = "magicc.cluster.ray.node"
_MAX_NAMED = 3
MAX_FILE_BYTES = 16 << 20
MAX_BYTES = 256 << 20
MAX_FILES = 50_000
_PACKAGE = Path(__file__).parents[2]
_NOT_CODE = ("__pycache__", "node_modules", "site-packages", "dist-packages")


@dataclass(frozen=True)
class Done:
    answer: NodeAnswer
    archive: bytes | None


def ship(config: Config, order: WarmOrder) -> tuple[bytes, NodeJob, list[str]]:
    """The files that nodes need, the job that finds the config among them, and notes."""
    folder, cwd = Path(config.folder).resolve(), Path.cwd()
    paths = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    paths = [path for path in paths if path.is_dir() and not path.name.endswith("-packages")]
    references = {key: each for key in ("model", "inputs") if isinstance(each := getattr(config, key), Reference)}
    # A worker also looks for a module in the working folder.
    tops = {each.target.partition(".")[0] for each in references.values() if not each.is_file}
    in_cwd = [cwd] if any((cwd / top).is_dir() or (cwd / f"{top}.py").is_file() for top in tops) else []
    file = folder / config_file_of(Path(order.config_file)).name
    shipment = pack_shipment(file, [source_root(config)], [*paths, *in_cwd])
    moved = [
        f"{config.model_key if key == 'model' else key}={json.dumps(str(getattr(portable(config), key)))}"
        for key, each in references.items()
        if Path(each.target).is_absolute()
    ]
    if isinstance(program := config.model, Command) and Path(program.cwd).is_absolute():
        moved.append(f"command.cwd={json.dumps(os.path.relpath(Path(program.cwd).resolve(), folder))}")
    order = replace(order, config_file=str(file), overrides=(*order.overrides, *moved), fresh=False)
    large = [str(each) for each in shipment.left_out]
    named = ", ".join(large[:_MAX_NAMED]) + (" and more" if large[_MAX_NAMED:] else "")
    notes = [f"not sent to the cluster, being over {MAX_FILE_BYTES >> 20} MiB: {named}"] if large else []
    return shipment.content, NodeJob(order, cwd=str(cwd), import_folders=tuple(map(str, paths))), notes


def task(job: NodeJob, nodes: Sequence[RayNode], cpus: int, gpus: int, seeds: Sequence[bytes] = ()) -> Task:
    return Task(json.dumps(encode(job)), tuple(nodes), cpus, gpus, tuple(seeds))


def run_all(
    cluster: Cluster, title: str, tasks: Sequence[tuple[str, Task]], progress: Progress, log: Path
) -> list[Done | Lost]:
    """Run the tasks on the cluster. Each has a name for the progress display and the log."""
    results: dict[int, Done | Lost] = {}
    if tasks:
        progress.stage(title, len(tasks))
    for at, result in cluster.run([each for _, each in tasks]):
        if not isinstance(result, Lost):
            with log.open("a") as file:
                file.write(f"== {tasks[at][0]}\n{result[2]}")
        results[at] = outcome = result if isinstance(result, Lost) else _read(result)
        progress.step(f"{tasks[at][0]}: {'lost' if isinstance(outcome, Lost) else 'done'}")
    return [results[at] for at in range(len(tasks))]


def _read(result: Result) -> Done | Lost:
    answer, archive, log = result
    if answer is None:
        return Lost(log.strip().rpartition("\n")[2] or "magicc ended without an answer")
    return Done(decode(NodeAnswer, json.loads(answer)), archive)


@dataclass(frozen=True)
class Shipment:
    content: bytes
    left_out: tuple[Path, ...]  # for their size


def pack_shipment(config_file: Path, whole: Sequence[Path], importable: Sequence[Path]) -> Shipment:
    """`whole` folders go with their data files, and of the `importable` ones only the Python."""
    files, left_out, total = {config_file: None}, [], 0
    for folder in (*whole, *importable):
        for file in _files_in(folder):
            if file in files or not (folder in whole or file.suffix == ".py"):
                continue
            if (size := file.stat().st_size) > MAX_FILE_BYTES:
                left_out.append(file)
                continue
            files[file], total = None, total + size
            if total > MAX_BYTES or len(files) > MAX_FILES:
                raise InputError(
                    "too-large",
                    f"{folder} is too large to send to the cluster",
                    context=[f"the limits are {MAX_BYTES >> 20} MiB and {MAX_FILES:,} files"],
                    hint="keep the config and the model's code in a folder of their own",
                )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in _files_in(_PACKAGE):
            archive.write(file, f"{CODE}/{file.relative_to(_PACKAGE.parent)}")
        for file in files:
            archive.write(file, f"{TREE}{file}")
    return Shipment(content.getvalue(), tuple(dict.fromkeys(left_out)))


def _files_in(top: Path) -> Iterator[Path]:
    """The files to ship. Hidden ones such as `.env` and `.git`, virtual environments and bundles are left out."""
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(parent, name)))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file())


def _is_skipped(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return folder.name.startswith(".") or folder.name in _NOT_CODE or is_environment or is_bundle(folder)
