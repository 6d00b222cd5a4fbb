"""A bundle's manifest. docs/reference/formats.md describes each field."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from magicc.bundle.environment import Code, Environment
from magicc.codec import STORED_AS, added
from magicc.prove.records import Cell, Coverage, Region
from magicc.trace.pins import Pins


@dataclass(frozen=True)
class Artifact:
    kind: str
    size: int
    sha256: str


@dataclass(frozen=True)
class ServingConfig:
    """The part of the config that `load` needs, so that it never parses one."""

    compile: dict[str, Any] | None
    threads: int
    settings: dict[str, Any]
    env: dict[str, str]
    pins: Pins | None
    withheld: tuple[str, ...] = ()  # config keys that look like secrets, and are stored nowhere: `env.HF_TOKEN`
    gpu_indices: tuple[int, ...] = ()  # the GPUs that were warmed; none: only that of `fingerprint.environment.device`


@dataclass(frozen=True)
class Fingerprint:
    """All that decides a graph's content. Graphs of equal fingerprints can be reused, whatever the range."""

    config: str  # a digest of the keys that matter
    threads: int
    environment: Environment
    code: Code  # source paths are relative to the folder that `sources/` mirrors
    pins: Pins  # as compiled with; under `pins: off` they only stand in for what traffic teaches torch


@dataclass(frozen=True)
class Shard:
    """One of the parts into which `warm --shard` cuts the work."""

    index: int  # from 1
    count: int
    split: str | None = None  # a digest of all the parts; None if nothing was left to split
    built: bool = False  # its own part has no hole and no fault

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Manifest:
    magicc: str
    config: dict[str, Any]
    config_folder: str  # within `sources/`
    origin: str  # the folder that `sources/` mirrors; only a hint, for models that read files beside them
    fingerprint: Fingerprint = field(metadata={STORED_AS: "recipe"})
    serving: ServingConfig
    coverage: Coverage
    plan: tuple[Cell, ...]
    regions: tuple[Region, ...]
    files: dict[str, Artifact]
    shard: Shard | None = None
    command: tuple[str, ...] = added(())  # of a recorded bundle: the last one that added to it
    symbol_versions: tuple[str, ...] = added(())  # the newest that its libraries ask of glibc and libstdc++
    # Of the file that this was read from. It is no field, so that `replace` drops it.
    checksum: ClassVar[str | None] = None

    @property
    def devices(self) -> tuple[str, ...]:
        """Those that it serves: `cpu`, or each `cuda:N`."""
        return tuple(f"cuda:{index}" for index in self.serving.gpu_indices) or (self.fingerprint.environment.device,)
