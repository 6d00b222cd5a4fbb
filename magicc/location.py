"""A place in one of the user's files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    file: str
    line: int | None = None
    text: str = ""  # the line as written

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"
