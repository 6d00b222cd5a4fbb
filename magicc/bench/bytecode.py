"""Give every timed process the same warm bytecode. Without it, a start is mostly Python compiling torch."""

from importlib.util import cache_from_source, find_spec
from pathlib import Path

from magicc.bundle.home import home
from magicc.procs.capacity import usable_cores
from magicc.procs.children import Children

_TELLING_FILES = ("__init__.py", "_dynamo/convert_frame.py", "_inductor/compile_fx.py")
# These import much of themselves only in the middle of a compile, so a rehearsal would not reach it.
_LAZY_PACKAGES = ("torch", "triton", "sympy", "mpmath", "networkx", "magicc")
_PARENT_IMPORTS = (
    "import magicc.commands.warm, magicc.prove.terminal, magicc.report.terminal.progress, magicc.prove.warm"
)
_SECONDS = 900.0


def package_folder(name: str) -> Path | None:
    """Found without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_has_bytecode() -> bool:
    folder = package_folder("torch")
    return folder is not None and all(Path(cache_from_source(str(folder / file))).is_file() for file in _TELLING_FILES)


def share_bytecode(children: Children) -> tuple[str, ...]:
    """Returns a note if torch needed a bytecode cache of ours."""
    notes: tuple[str, ...] = ()
    if not torch_has_bytecode():
        prefix = children.env.setdefault("PYTHONPYCACHEPREFIX", str(home() / "bytecode"))
        folders = filter(None, map(package_folder, _LAZY_PACKAGES))
        compile_all = ["-m", "compileall", "-qq", "-j", str(usable_cores()), "-x", "/(sympy|networkx)/.*tests/"]
        children.python([*compile_all, *folders], _SECONDS)
        notes = (f"torch has no .pyc files here, so every contender used those in {prefix}",)
    children.python(["-c", _PARENT_IMPORTS], _SECONDS)
    return notes
