"""The machine and the code that a cache was built for."""

from dataclasses import dataclass, field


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


@dataclass(frozen=True)
class Needs:
    """What a bundle asks of a machine."""

    environment: Environment
    same_cpu: bool  # it has code that was built for that CPU
    same_path: bool  # its kernels' names depend on where torch is installed


@dataclass(frozen=True)
class Code:
    """The model's own source files and the libraries that it is built from."""

    sources: dict[str, str] = field(default_factory=dict)  # path to SHA-256
    libraries: dict[str, str] = field(default_factory=dict)  # import name to version
    model: dict[str, str] = field(default_factory=dict)  # "Class in file.py" to the SHA-256 of that file


def gpu_index(device: str) -> int:
    """The N of `cuda:N`, and 0 for a device that names none."""
    return int(device.partition(":")[2] or 0)
