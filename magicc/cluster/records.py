"""Warming through a remote, in shards or on a cluster."""

from dataclasses import dataclass

from magicc.bundle.environment import Environment
from magicc.bundle.records import Shard
from magicc.procs.job import Refusal
from magicc.prove.records import Coverage
from magicc.report.records import ValidateReport, WarmReport


@dataclass(frozen=True)
class WarmOrder:
    """What `warm` was asked to build, in a form that another machine can read."""

    config_file: str
    overrides: tuple[str, ...] = ()
    native: bool = False
    fresh: bool = False
    shard: Shard | None = None


@dataclass(frozen=True)
class Exchange:
    """What went to and from a remote."""

    url: str  # without credentials
    pulled: str | None = None  # a bundle's digest
    pushed: str | None = None
    not_pushed: str | None = None  # why


@dataclass(frozen=True)
class KindSummary:
    """The bundle for one kind of machine in a cluster."""

    name: str
    environment: Environment
    nodes: int
    tasks: int
    bundle: str | None
    coverage: Coverage | None
    remote: Exchange | None = None


@dataclass(frozen=True, kw_only=True)
class FleetReport(WarmReport):
    digest: str | None = None  # of the bundle
    shard: Shard | None = None
    remote: Exchange | None = None
    validation: ValidateReport | None = None  # its findings are among this report's, or its accepted ones
    kinds: tuple[KindSummary, ...] = ()  # with `--ray`; the other fields are the first one's, and `counts` the sum


@dataclass(frozen=True)
class NodeJob:
    """What one Ray task does. Paths are the driver's."""

    order: WarmOrder | None  # None: only describe the node, as seen from `device`
    device: str = "cpu"
    jobs: int | None = None
    cpus: int | None = None  # that Ray gave the task
    for_remote: bool = False
    cwd: str = "/"
    import_folders: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeAnswer:
    report: FleetReport | None = None
    environment: Environment | None = None
    cores: int = 1
    refusal: Refusal | None = None
