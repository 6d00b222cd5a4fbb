"""The machine and the code that a cache was built for."""

from dataclasses import dataclass, field

from magicc.codec import added

STRUCTURE = "the model's structure"  # its name among `Code.data`


@dataclass(frozen=True)
class Environment:
    python: str
    torch: str
    platform: str
    device: str  # cpu or cuda:N
    cpu: str | None = None  # the instruction set that kernels are built for
    cpu_features: tuple[str, ...] = ()
    gpu: str | None = None
    cuda: str | None = None
    triton: str | None = None
    torch_path: str = ""
    symbol_versions: tuple[str, ...] = added(())  # the newest that its glibc and libstdc++ provide, such as GLIBC_2.35


@dataclass(frozen=True)
class Needs:
    """What a bundle asks of a machine."""

    environment: Environment
    same_cpu: bool  # it has code that was built for that CPU
    same_path: bool  # its kernels' names depend on where torch is installed
    symbol_versions: tuple[str, ...] = added(())


@dataclass(frozen=True)
class Code:
    """The model's own source files and the libraries that it is built from."""

    sources: dict[str, str] = field(default_factory=dict)  # path to SHA-256
    libraries: dict[str, str] = field(default_factory=dict)  # import name to version
    model: dict[str, str] = field(default_factory=dict)  # "Class in file.py" to the SHA-256 of that file
    # A digest of each data file that was read while the model was built, and of its structure. None: not recorded.
    data: dict[str, str] | None = added(None)


def gpu_index(device: str) -> int:
    """The N of `cuda:N`, and 0 for a device that names none."""
    return int(device.partition(":")[2] or 0)
