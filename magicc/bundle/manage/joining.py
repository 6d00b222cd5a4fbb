"""Copy the files of several bundles into one folder, each thing once."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from magicc.bundle.files import CACHE, SOURCES, TRACES, read_checked
from magicc.bundle.records import Manifest
from magicc.bundle.staging import SIGNATURE
from magicc.bundle.torch_cache.backends import BACKEND_CACHE, backend_files
from magicc.bundle.torch_cache.entries import EntryError, read_fields
from magicc.errors import InputError


def join_files(parts: Sequence[tuple[Path, Manifest]], folder: Path) -> tuple[int, list[str]]:
    """Copy the files, preferring the earliest bundle's. Return the number of duplicates dropped, and notes."""
    owners: dict[object, int] = {}
    written: dict[str, str] = {}
    duplicates, notes = 0, []
    for at, (bundle, manifest) in enumerate(parts):
        of_backend = {Path(file).relative_to(bundle).as_posix() for file in backend_files(bundle / CACHE)}
        for name, artifact in manifest.files.items():
            content = read_checked(bundle, manifest, name)
            if artifact.kind == "key-tag" and written.get(name, artifact.sha256) != artifact.sha256:
                raise InputError(
                    "other-fingerprint",
                    f"{bundle} has a graph that an earlier bundle built with other custom ops, passes or dtypes",
                    hint="`magicc cache diff` shows which",
                )
            if (
                name in of_backend
                and owners.setdefault(BACKEND_CACHE, at) != at
                and written.get(name) != artifact.sha256
            ):
                raise InputError(
                    "other-fingerprint",
                    f"{bundle} and an earlier bundle each have another compile backend's cache, which cannot be joined",
                    hint="warm this model without --shard",
                )
            if name in (TRACES, SIGNATURE):
                continue
            identity = _identity(bundle, name, artifact.kind)
            is_entry = artifact.kind.endswith("-entry")
            if name in written or (identity in owners and (is_entry or owners[identity] != at)):
                duplicates += 1
                if artifact.kind == "native":
                    notes.append(f"the native packages of {bundle} were left out")
                continue
            owners[identity], written[name] = at, artifact.sha256
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    for name in (CACHE, f"{SOURCES}/{parts[0][1].config_folder}"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return duplicates, list(dict.fromkeys(notes))


def _identity(bundle: Path, name: str, kind: str) -> object:
    """What makes two files duplicates: they have the same effect, or belong to a set that one bundle must supply."""
    if kind == "native":
        return kind
    if kind == "triton":
        return PurePosixPath(name).parent
    if kind.endswith("-entry"):
        try:
            # torch picks among the entries of a key by this text alone.
            guards = read_fields(bundle / name)["guards_expr"]
        except (EntryError, KeyError):
            return name
        return (PurePosixPath(name).parent, guards) if isinstance(guards, str | None) else name
    return name
