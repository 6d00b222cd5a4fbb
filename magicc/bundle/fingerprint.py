"""What a bundle was built from, and whether that has changed."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from magicc.bundle.records import Recipe
from magicc.bundle.secrets import is_secret_argument, is_secret_variable
from magicc.codec import digest
from magicc.config.dump import to_document
from magicc.config.records import Config, Program, Reference
from magicc.errors import InputError
from magicc.prove.session import Session
from magicc.trace.pins import Pins

# These say which graphs are needed or how they are checked, not what is in them.
_NOT_IN_RECIPE = (
    "where",
    "first",
    "modes",
    "tolerance",
    "max_graphs",
    "timeout",
    "device",
    "gpu_indices",
    "threads",
    "guards",
    "ignore",
)


def source_root(config: Config) -> Path:
    """The innermost folder that holds the config and the files that it names."""
    files = [Path(config.folder, each.target).resolve().parent for each in _file_references(config).values()]
    files += [Path(config.folder, config.model.cwd).resolve()] if isinstance(config.model, Program) else []
    return Path(os.path.commonpath([Path(config.folder).resolve(), *files]))


def portable(config: Config) -> Config:
    """The config with its files named relative to its folder."""
    folder = Path(config.folder).resolve()
    moved: dict[str, Any] = {
        key: replace(reference, target=os.path.relpath((folder / reference.target).resolve(), folder))
        for key, reference in _file_references(config).items()
    }
    if isinstance(config.model, Program):
        moved["model"] = replace(config.model, cwd=os.path.relpath((folder / config.model.cwd).resolve(), folder))
    return replace(config, **moved)


def without_secrets(config: Config) -> tuple[Config, tuple[str, ...]]:
    """The config as it may be stored or hashed, and the keys that were left out."""
    env = {name: value for name, value in config.env.items() if not is_secret_variable(name, value)}
    arguments = {name: value for name, value in config.model_args.items() if not is_secret_argument(name, value)}
    withheld = [f"env.{name}" for name in config.env if name not in env]
    withheld += [f"model_args.{name}" for name in config.model_args if name not in arguments]
    return replace(config, env=env, model_args=arguments), tuple(withheld)


def relative_sources(config: Config, sources: Mapping[str, str]) -> dict[str, str]:
    root = source_root(config)
    paths = {Path(file).resolve(): sha256 for file, sha256 in sources.items()}
    return {str(path.relative_to(root) if path.is_relative_to(root) else path): sha for path, sha in paths.items()}


def config_digest(config: Config) -> str:
    # Withheld values do not count, so that a new token builds nothing and no digest can confirm a guess.
    config = without_secrets(config)[0]
    document = {key: value for key, value in to_document(config).items() if key not in _NOT_IN_RECIPE}
    # Files count by their content, which the recipe has apart. A range counts only by its names.
    document |= {key: reference.name for key, reference in _file_references(config).items()}
    document["sizes"] = [size.name for size in config.sizes]
    document["context_parallel"] = "collectives" if config.has_collectives else config.context_parallel is not None
    document.get("command", {}).pop("cwd", None)
    return digest(document)


def recipe_of(session: Session, pins: Pins) -> Recipe:
    built, config = session.built, session.config
    code = replace(built.code, sources=relative_sources(config, built.code.sources))
    return Recipe(config_digest(config), built.threads, session.environment, code, pins)


def changes(session: Session, old: Recipe, pins: Pins) -> list[str]:
    """Why graphs built to the `old` recipe cannot be reused now."""
    new, root = recipe_of(session, pins), source_root(session.config)
    current = set(new.code.sources.values())
    edited = [name for name, sha256 in new.code.sources.items() if sha256 not in old.code.sources.values()]
    # The old recipe also has the files that only a call imports.
    edited += [
        name
        for name, sha256 in old.code.sources.items()
        if sha256 not in current and file_digest(root / name) != sha256
    ]
    path = old.environment.torch_path if pins.portable_kernels else new.environment.torch_path
    differences = {
        "the config": old.config != new.config,
        "the thread count": old.threads != new.threads,
        "the environment": old.environment != replace(new.environment, torch_path=path),
        "an installed library": old.code.libraries != new.code.libraries
        or (not edited and old.config == new.config and set(old.code.model.values()) != set(new.code.model.values())),
        "the pins": old.pins != pins and old.config == new.config and not edited,
    }
    return [*dict.fromkeys(edited), *(name for name, differs in differences.items() if differs)]


def read_sources(config: Config, sources: Mapping[str, str]) -> dict[str, bytes]:
    """The content of the sources that go into a bundle: those in the config's own tree."""
    contents = {}
    for name, sha256 in sources.items():
        if not Path(name).is_absolute():
            contents[name] = (source_root(config) / name).read_bytes()
            if hashlib.sha256(contents[name]).hexdigest() != sha256:
                raise InputError("source-changed", f"{name} changed while it was being compiled", hint="run it again")
    return contents


def file_digest(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None


def _file_references(config: Config) -> dict[str, Reference]:
    named = {"model": config.model, "inputs": config.inputs}
    return {key: each for key, each in named.items() if isinstance(each, Reference) and each.is_file}
