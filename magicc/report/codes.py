"""What each code of a finding or an error means, as `codes.yaml` says."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml


@dataclass(frozen=True)
class CodeExplanation:
    category: str
    meaning: str
    fix: str
    example: str | None = None


@functools.cache
def explanations(kind: Literal["findings", "errors"]) -> dict[str, CodeExplanation]:
    categories = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())[kind]
    return {code: CodeExplanation(name, **said) for name, codes in categories.items() for code, said in codes.items()}


def without_links(markdown: str) -> str:
    """The links lead into the manual, so they mean nothing elsewhere."""
    return re.sub(r"\[([^][]*)\]\([^)]*\)", r"\1", markdown)
