"""`magicc init`: write a starter config with its model."""

import shlex
from pathlib import Path

from magicc.errors import InputError
from magicc.starter import CONFIG, InitReport, starter_files


def init(folder: Path) -> InitReport:
    contents = {folder / name: text for name, text in starter_files().items()}
    if folder.exists() and not folder.is_dir():
        raise InputError("exists", f"{folder} is not a folder", hint="name a folder, new or not")
    # Checked together, so that a refusal leaves nothing half written.
    if taken := [str(file) for file in contents if file.exists() or file.is_symlink()]:
        raise InputError(
            "exists", f"init never overwrites, and found {' and '.join(taken)}", hint="name another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in contents.items():
        with file.open("x") as stream:
            stream.write(text)
    config, bundle = (shlex.quote(str(folder / name)) for name in (CONFIG, "bundle"))
    return InitReport(
        command="init",
        files=tuple(map(str, contents)),
        next=(f"magicc warm {config} --out {bundle}", f"magicc validate {bundle}"),
    )
