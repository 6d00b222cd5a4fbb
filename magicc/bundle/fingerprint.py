"""A bundle's fingerprint is all that it was built from. `warm`, `validate`, `merge` and `cache key` compare it here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from magicc.bundle.environment import STRUCTURE, Needs
from magicc.bundle.fit import expected_needs, relevant, too_old
from magicc.bundle.records import Fingerprint
from magicc.bundle.secrets import is_secret_argument, is_secret_variable
from magicc.codec import content_digest, digest, file_digest
from magicc.config.dump import to_document
from magicc.config.records import Command, Config, Reference
from magicc.errors import InputError
from magicc.prove.session import Session
from magicc.trace.pins import Pins

ENVIRONMENT, THREADS = "the environment", "the thread count"

# These say which graphs are needed or how they are checked, not what is in them.
_NOT_IN_FINGERPRINT = (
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
    files += [Path(config.folder, config.model.cwd).resolve()] if isinstance(config.model, Command) else []
    return Path(os.path.commonpath([Path(config.folder).resolve(), *files]))


def portable(config: Config) -> Config:
    """The config with its files named relative to its folder."""
    folder = Path(config.folder).resolve()
    moved: dict[str, Any] = {
        key: replace(reference, target=os.path.relpath((folder / reference.target).resolve(), folder))
        for key, reference in _file_references(config).items()
    }
    if isinstance(config.model, Command):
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
    paths = {Path(file) if file == STRUCTURE else Path(file).resolve(): sha256 for file, sha256 in sources.items()}
    return {str(path.relative_to(root) if path.is_relative_to(root) else path): sha for path, sha in paths.items()}


def config_digest(config: Config) -> str:
    # Withheld values do not count, so that a new token builds nothing and no digest can confirm a guess.
    config = without_secrets(config)[0]
    document = {key: value for key, value in to_document(config).items() if key not in _NOT_IN_FINGERPRINT}
    # Files count by their content, which the fingerprint has apart. A range counts only by its names.
    document |= {key: reference.name for key, reference in _file_references(config).items()}
    document["sizes"] = [size.name for size in config.sizes]
    document["context_parallel"] = "collectives" if config.has_collectives else config.context_parallel is not None
    document.get("command", {}).pop("cwd", None)
    return digest(document)


def fingerprint_of(session: Session, pins: Pins) -> Fingerprint:
    built, config = session.built, session.config
    sources, data = (relative_sources(config, files or {}) for files in (built.code.sources, built.code.data))
    code = replace(built.code, sources=sources, data=data)
    return Fingerprint(config_digest(config), built.threads, session.environment, code, pins)


def fingerprint_digest(fingerprint: Fingerprint) -> str:
    """Equal for fingerprints that have no `differences`, wherever their files are."""
    environment, code = fingerprint.environment, fingerprint.code
    needs = expected_needs(environment, fingerprint.pins.portable_kernels)
    files = [sorted(each.values()) for each in (code.sources, code.data or {})]
    threads = None if environment.gpu else fingerprint.threads
    return digest([fingerprint.config, threads, relevant(environment, needs), files, code.libraries, fingerprint.pins])


def differences(old: Fingerprint, new: Fingerprint, needs: Needs, edited: Sequence[str] = ()) -> list[str]:
    """Why graphs of one fingerprint cannot stand for those of the other. `edited` are files known to differ."""
    needs = replace(needs, same_cpu=needs.same_cpu or old.environment.gpu is None)
    hosts = [replace(relevant(each.environment, needs), symbol_versions=()) for each in (old, new)]
    # A file that only some calls import may be in just one of them.
    files = [name for name, sha256 in new.code.sources.items() if old.code.sources.get(name, sha256) != sha256]
    files = list(dict.fromkeys([*edited, *files]))
    is_explained = bool(files) or old.config != new.config
    if old.code.data is not None and new.code.data is not None and not is_explained:
        files = _other_data(old.code.data, new.code.data)
    checks = {
        "the config": old.config != new.config,
        THREADS: needs.same_cpu and old.threads != new.threads,
        ENVIRONMENT: hosts[0] != hosts[1] or too_old(new.environment.symbol_versions, needs.symbol_versions),
        "an installed library": old.code.libraries != new.code.libraries
        or (not is_explained and set(old.code.model.values()) != set(new.code.model.values())),
        "the pins": old.pins != new.pins and not (is_explained or files),
    }
    return [*files, *(name for name, differs in checks.items() if differs)]


def changes(session: Session, old: Fingerprint, pins: Pins, needs: Needs | None = None) -> list[str]:
    """Why graphs of the `old` fingerprint cannot be reused now. Without `needs`, they may need all of their host."""
    new, root = fingerprint_of(session, pins), source_root(session.config)
    current = set(new.code.sources.values())
    edited = [name for name, sha256 in new.code.sources.items() if sha256 not in old.code.sources.values()]
    edited += [
        name
        for name, sha256 in old.code.sources.items()
        if sha256 not in current and file_digest(root / name) != sha256
    ]
    needs = needs or replace(expected_needs(old.environment, pins.portable_kernels), same_cpu=True)
    return differences(old, new, needs, edited)


def _other_data(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Files count by their content, since a hub's cache has another path on each machine."""
    names = [name for name, sha256 in new.items() if sha256 not in old.values()]
    names += [name for name, sha256 in old.items() if sha256 not in new.values()]
    files = [name for name in dict.fromkeys(names) if name != STRUCTURE]
    return files or names[:1]


def read_sources(config: Config, sources: Mapping[str, str]) -> dict[str, bytes]:
    """The content of the sources that go into a bundle: those in the config's own tree."""
    contents = {}
    for name, sha256 in sources.items():
        if not Path(name).is_absolute():
            contents[name] = (source_root(config) / name).read_bytes()
            if content_digest(contents[name]) != sha256:
                raise InputError("source-changed", f"{name} changed while it was being compiled", hint="run it again")
    return contents


def _file_references(config: Config) -> dict[str, Reference]:
    named = {"model": config.model, "inputs": config.inputs}
    return {key: each for key, each in named.items() if isinstance(each, Reference) and each.is_file}
