"""The files that `magicc init` writes."""

from importlib.resources import files

CONFIG = "magicc.yaml"
# The model is a template only in name, so that it is never imported as part of magicc.
_SOURCES = {CONFIG: "magicc.yaml", "model.py": "model.py.tmpl"}


def starter_files() -> dict[str, str]:
    return {name: files(__name__).joinpath(source).read_text() for name, source in _SOURCES.items()}
