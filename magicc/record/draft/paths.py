"""Take the recording host's paths out of a draft, so that it can be committed and used in another checkout."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from magicc.config.records import OWN_PYTHON, Command, Config

_PYTHON = re.compile(r"python[\d.]*")
_ABSOLUTE = re.compile(r"((?:--?[\w.-]+=)?)(/.+)", re.DOTALL)


def way_from(start: Path, path: str) -> str | None:
    """The relative path, if both lie in one tree below the root."""
    return os.path.relpath(path, start) if os.path.commonpath([start, path]) != "/" else None


def without_host_paths(config: Config) -> tuple[Config, list[str]]:
    """Also returns a note for each thing that had to be left out, or left as it was."""
    notes, folder = [], Path(config.folder)
    env = {name: value for name, value in config.env.items() if not value.startswith("/")}
    settings = {name: value for name, value in config.settings.items() if not str(value).startswith("/")}
    model = config.model
    if isinstance(model, Command):
        cwd = Path(os.path.normpath(folder / model.cwd))
        way = way_from(folder, str(cwd))
        if way is None:
            notes.append(f"the program ran in a folder `{cwd.name}` far from this one; set `command.cwd` to it")
        argv = (_executable(model.argv[0], cwd), *(_argument(word, cwd) for word in model.argv[1:]))
        if kept := sum(bool(_ABSOLUTE.fullmatch(word)) for word in argv):
            notes.append(f"the command's own arguments have absolute paths ({kept}), which another host may lack")
        model = replace(model, argv=argv, cwd=way or ".")
        entries = [entry for entry in config.env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        ways = [way_from(cwd, str(cwd / entry)) for entry in entries]
        env.pop("PYTHONPATH", None)
        if ways and all(ways):
            env["PYTHONPATH"] = os.pathsep.join(map(str, ways))
    if dropped := [name for name in (*config.env, *config.settings) if name not in env | settings]:
        notes.append(f"left out as paths of the recording host, to be set where you warm: {', '.join(dropped)}")
    return replace(config, model=model, env=env, settings=settings), notes


def _executable(word: str, cwd: Path) -> str:
    path = Path(word)
    if not path.is_absolute():
        return word
    if _PYTHON.fullmatch(path.name):
        return path.name if shutil.which(path.name) == word else OWN_PYTHON
    is_installed = path.parent.name == "bin" and not path.is_relative_to(cwd)
    return path.name if is_installed or (way := way_from(cwd, word)) is None else f"./{way}"


def _argument(word: str, cwd: Path) -> str:
    found = _ABSOLUTE.fullmatch(word)
    way = found and way_from(cwd, found[2])
    return f"{found[1]}{way}" if found and way else word
