"""Hosts: a device and a torch release, written like `cpu torch 2.13` or `H100 torch 2.11`."""

import re
from collections.abc import Mapping
from typing import TypeVar

from magicc.bundle.environment import Environment

T = TypeVar("T")
HOST = re.compile(r"(?P<device>(?:(?!torch).)+?)(?: torch (?P<torch>\d+\.\d+))?")


def host_of(environment: Environment) -> str:
    return f"{_model(environment.gpu) if environment.gpu else 'cpu'} torch {_release(environment)}"


def is_device(name: str, environment: Environment) -> bool:
    """Whether `name` names this device. Whole words match: `H100` names any H100, but `H20` names no H200."""
    if environment.gpu is None:
        return name == "cpu"
    return name == "cuda" or _words(name) <= _words(environment.gpu)


def for_host(by_host: Mapping[str, T], environment: Environment) -> T | None:
    """The entry that names this host most exactly, if any does."""
    fitting = [
        ((host["torch"] is not None, host["device"] != "cuda", len(key)), key)
        for key in by_host
        if (host := HOST.fullmatch(key))
        and is_device(host["device"], environment)
        and host["torch"] in (None, _release(environment))
    ]
    return by_host[max(fitting)[1]] if fitting else None


def seen_in(environment: Environment) -> dict[str, str]:
    """What a bug report needs of the environment, and no path."""
    names = ("python", "torch", "platform", "cpu", "gpu", "cuda", "triton")
    return {name: value for name in names if (value := getattr(environment, name))}


def _model(gpu: str) -> str:
    """`H100` of `NVIDIA H100 80GB HBM3`: from after the maker to the first word with a digit."""
    found = re.search(r"[^\d]*\d[A-Za-z\d]*", re.sub(r"^(NVIDIA|AMD|Tesla) (GeForce )?", "", gpu))
    return found[0] if found else gpu


def _release(environment: Environment) -> str:
    return ".".join(environment.torch.split(".")[:2])


def _words(name: str) -> set[str]:
    return set(re.split(r"[\s-]+", name.lower()))
