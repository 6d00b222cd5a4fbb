"""What the parent asks of a worker, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from magicc.bundle.environment import Code, Environment
from magicc.config.records import Config, Mode, Point
from magicc.location import Location
from magicc.serve.native.records import Package
from magicc.trace.outcome import Outcome
from magicc.trace.pins import Pins
from magicc.trace.records import Piece
from magicc.trace.tiers import Tier


@dataclass(frozen=True)
class Placement:
    """A process's place in its process group."""

    cp: int
    rank: int
    backend: str = "fake"
    rendezvous: str | None = None  # the file through which real ranks meet
    gpus: str | None = None  # its CUDA_VISIBLE_DEVICES

    @property
    def pulse(self) -> str:
        """The file in which a real rank keeps the number of collectives that it has entered."""
        return f"{self.rendezvous}.rank{self.rank}"


@dataclass(frozen=True)
class Setup:
    """A worker's first job: apply the settings and build the model."""

    config: Config
    cache: str | None = None  # the folder that torch's caches go in
    bundle: str | None = None  # serve through `magicc.load` instead
    native: bool = False  # and from its native graphs alone
    highest_tier: Tier = "native"  # that its frames may take from the bundle
    builds_packages: bool = False  # for the graphs of its regions, in `cache`
    pins: Pins | None = None
    backend: str | None = None  # in place of the configured one
    diagnose: bool = False  # find the user's line for each guard; a cached graph has lost them
    broadcasts: bool = False  # list the operations that broadcast
    packages: str | None = None  # serve from this folder of native packages, with other weights
    inputs_only: bool = False  # do not build the model
    placement: Placement | None = None  # with collectives and no placement, the worker takes that of each call
    surveys: bool = False  # let torch learn what is dynamic, and keep the guards that the program would drop
    keeps_backend: bool = False  # another compile backend's cache is in `cache` too, not new for each first call
    weights: str | None = None  # the file through which another worker lends its weights
    temporary: str | None = None  # the folder in which `load` keeps its copy of the bundle's cache
    kind: Literal["setup"] = "setup"


@dataclass(frozen=True)
class Built:
    device: str
    threads: int
    weight_bytes: int
    process_bytes: int
    code: Code
    recompile_limit: int
    sources_take_dims: bool  # whether `unbacked_sources` can name one dimension of a tensor
    takes_first_call: bool = False  # the inputs function cannot run without the program
    build_bytes: int = 0  # the most GPU memory that building the model took
    kind: Literal["built"] = "built"


@dataclass(frozen=True)
class Describe:
    """Ask for the environment. This is not part of `Setup`, because it has to wait for the GPU's driver."""

    kind: Literal["describe"] = "describe"


@dataclass(frozen=True)
class Described:
    environment: Environment
    kind: Literal["described"] = "described"


@dataclass(frozen=True)
class Sign:
    """Ask what the `inputs` function makes of these sizes, as expressions or as plain numbers."""

    local_sizes: Point
    symbolic: bool
    kind: Literal["sign"] = "sign"


@dataclass(frozen=True)
class Signed:
    piece: Piece | None
    obstacle: str | None = None  # why there is no piece
    kind: Literal["signed"] = "signed"


@dataclass(frozen=True)
class Call:
    local_sizes: Point
    mode: Mode = "inference"
    run: Literal["compiled", "eager", "both"] = "compiled"  # both: compare them
    first: bool = False  # forget every earlier graph, as a new process would
    history: tuple[Point, ...] = ()  # do that, and then run these local sizes before it
    read_frames: bool = False
    repeats: int = 0  # further compiled calls, which must not trace again
    seed: int = 0
    saved: str | None = None  # a file of saved arguments, to use instead of `local_sizes`
    only_graph: int | None = None  # under a stand-in backend, the place of one graph to compile all the same
    kind: Literal["call"] = "call"


@dataclass(frozen=True)
class Export:
    """Build a native package at these sizes."""

    local_sizes: Point
    varying: tuple[str, ...]  # the dimensions and ints to keep dynamic, as the signature names them
    oblivious: bool  # whether sizes of 0 and 1 stay dynamic
    file: str
    kind: Literal["export"] = "export"


@dataclass(frozen=True)
class Exported:
    package: Package | None
    obstacle: str | None = None
    is_final: bool = False  # other sizes would meet the same obstacle
    kind: Literal["exported"] = "exported"


@dataclass(frozen=True)
class Lend:
    """Put the weights on the GPU, and write to `file` what other workers need to use them."""

    file: str
    kind: Literal["lend"] = "lend"


@dataclass(frozen=True)
class VaryWeights:
    """Change the lent weights in place."""

    kind: Literal["vary-weights"] = "vary-weights"


@dataclass(frozen=True)
class Lent:
    obstacle: str | None = None
    kind: Literal["lent"] = "lent"


@dataclass(frozen=True)
class Spent:
    """A child's answer to its supervisor: this call needs a new process. The parent never sees it."""

    kind: Literal["spent"] = "spent"


@dataclass(frozen=True)
class Refusal:
    """A `MagiccError` raised in a worker."""

    exit_code: int
    code: str
    message: str
    location: Location | None
    context: tuple[str, ...]
    hint: str | None
    kind: Literal["refusal"] = "refusal"


Job = Setup | Describe | Sign | Call | Export | Lend | VaryWeights


@dataclass(frozen=True)
class JobMessage:
    job: Job


@dataclass(frozen=True)
class Reply:
    answer: Built | Described | Signed | Exported | Lent | Outcome | Spent | Refusal
