"""The files that `magicc init` writes."""

from dataclasses import dataclass
from importlib.resources import files

from magicc.records.report import Report

CONFIG = "magicc.yaml"
# The model is a template only in name, so that it is never imported as part of magicc.
_SOURCES = {CONFIG: "magicc.yaml", "model.py": "model.py.tmpl"}


@dataclass(frozen=True, kw_only=True)
class InitReport(Report):
    files: tuple[str, ...]
    next: tuple[str, ...]  # commands to run


def starter_files() -> dict[str, str]:
    return {name: files(__name__).joinpath(source).read_text() for name, source in _SOURCES.items()}
