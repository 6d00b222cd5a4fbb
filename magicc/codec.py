"""Records to JSON values and back, driven by their type annotations.

A union of records is told apart by each record's `kind` field. Unknown fields are ignored and absent ones take
their defaults, so adding a field with a default never breaks a stored record. A field that was renamed keeps its
name on disk through `metadata={STORED_AS: ...}`.
"""

import dataclasses
import hashlib
import json
import types
import typing
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, Union

T = TypeVar("T")
STORED_AS = "stored_as"
_IS_ADDED = "is_added"


class DecodeError(ValueError):
    """A JSON value does not have the shape of its record."""


def added(default: T) -> T:
    """A field that is newer than its format. It is left out while unset, so that older records keep their digests."""
    return dataclasses.field(default=default, metadata={_IS_ADDED: True})


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        items = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        kept = ((field, item) for field, item in items if _IS_ADDED not in field.metadata or item != field.default)
        return {_stored_name(field): encode(item) for field, item in kept}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value


def decode(record: type[T], value: Any) -> T:
    try:
        return typing.cast(T, _decoder(typing.cast(Any, record))(value))
    except DecodeError as error:
        raise DecodeError(f"{record.__name__}{error}") from None


def digest(value: Any) -> str:
    """SHA-256 of a record or JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=encode).encode()).hexdigest()


def content_digest(content: bytes) -> str:
    """SHA-256 of a source or data file. Text counts with LF line ends, however Git checked it out."""
    return hashlib.sha256(content if b"\0" in content else content.replace(b"\r\n", b"\n")).hexdigest()


def file_digest(file: str | Path) -> str | None:
    try:
        return content_digest(Path(file).read_bytes())
    except OSError:
        return None


def has_digest(content: bytes, sha256: str) -> bool:
    """The first release stored the digest of a file as it was, CRLF and all."""
    return sha256 in (content_digest(content), hashlib.sha256(content).hexdigest())


def _stored_name(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get(STORED_AS, field.name))


@cache
def _decoder(shape: Any) -> Callable[[Any], Any]:
    """Made once for each type, since a manifest has thousands of records and is read on a service's start-up path."""
    origin, parameters = typing.get_origin(shape), typing.get_args(shape)

    def plain(value: Any) -> Any:
        if shape is Any or type(value) is shape or (shape is float and type(value) is int):
            return value
        return value if origin is Literal and value in parameters else _refuse(value)

    def union(value: Any) -> Any:
        if type(value) in parameters:
            return value
        rest = [member for member in parameters if member is not type(None)]
        if len(rest) > 1:
            rest = [
                each for each in rest if isinstance(value, dict) and getattr(each, "kind", ...) == value.get("kind")
            ]
        return _decoder(rest[0])(value) if rest else _refuse(value)

    def sequence(value: Any) -> Any:
        if isinstance(value, list):
            shapes = parameters[:1] * len(value) if parameters[-1] is ... else parameters
            if len(shapes) == len(value):
                return tuple(_within(at, shapes[at], item) for at, item in enumerate(value))
        return _refuse(value)

    def mapping(value: Any) -> Any:
        if not isinstance(value, dict):
            _refuse(value)
        return {key: _within(key, parameters[1], item) for key, item in value.items()}

    def record(value: Any) -> Any:
        if not isinstance(value, dict):
            _refuse(value)
        fields = {name: _within(key, field, value[key]) for name, key, field in _fields(shape) if key in value}
        try:
            return shape(**fields)
        except TypeError as error:
            raise DecodeError(f" is incomplete: {error}") from None

    if dataclasses.is_dataclass(shape):
        return record
    return {Union: union, types.UnionType: union, tuple: sequence, dict: mapping}.get(origin, plain)


@cache
def _fields(record: Any) -> list[tuple[str, str, Any]]:
    """Each field's name, its name on disk and its type."""
    hints = typing.get_type_hints(record)
    return [(field.name, _stored_name(field), hints[field.name]) for field in dataclasses.fields(record)]


def _within(key: str | int, shape: Any, value: Any) -> Any:
    try:
        return value if type(value) is shape else _decoder(shape)(value)
    except DecodeError as error:
        raise DecodeError(f"{f'[{key}]' if isinstance(key, int) else f'.{key}'}{error}") from None


def _refuse(value: Any) -> NoReturn:
    raise DecodeError(f" cannot be {value!r:.60}")
