"""Records to JSON values and back, driven by their type annotations.

A union of records is told apart by each record's `kind` field. Unknown fields are ignored and absent ones take
their defaults, so adding a field with a default never breaks a stored record.
"""

import dataclasses
import hashlib
import json
import types
import typing
from functools import cache
from typing import Any, Literal, TypeVar, Union

T = TypeVar("T")


class DecodeError(ValueError):
    """A JSON value does not have the shape of its record."""


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value


def decode(record: type[T], value: Any) -> T:
    return typing.cast(T, _decode(record, value, record.__name__))


def digest(value: Any) -> str:
    """SHA-256 of a record or JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(encode(value), sort_keys=True).encode()).hexdigest()


@cache
def _annotations(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record)


def _decode(shape: Any, value: Any, path: str) -> Any:
    if shape is Any or type(value) is shape or (shape is float and type(value) is int):
        return value
    origin, parameters = typing.get_origin(shape), typing.get_args(shape)
    if origin in (Union, types.UnionType):
        return _decode(_member(parameters, value, path), value, path)
    if origin is Literal and value in parameters:
        return value
    if origin is tuple and isinstance(value, list):
        shapes = parameters[:1] * len(value) if parameters[-1] is ... else parameters
        if len(shapes) == len(value):
            return tuple(_decode(shapes[at], item, f"{path}[{at}]") for at, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _decode(parameters[1], item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(shape, type) and dataclasses.is_dataclass(shape) and isinstance(value, dict):
        known = _annotations(shape)
        fields = {name: _decode(known[name], value[name], f"{path}.{name}") for name in known if name in value}
        try:
            return shape(**fields)
        except TypeError as error:
            raise DecodeError(f"{path} is incomplete: {error}") from None
    raise DecodeError(f"{path} cannot be {value!r:.60}")


def _member(members: tuple[Any, ...], value: Any, path: str) -> Any:
    if type(value) in members:
        return type(value)
    rest = [member for member in members if member is not type(None)]
    if len(rest) == 1:
        return rest[0]
    for member in rest:
        if isinstance(value, dict) and getattr(member, "kind", ...) == value.get("kind"):
            return member
    raise DecodeError(f"{path} cannot be {value!r:.60}")
