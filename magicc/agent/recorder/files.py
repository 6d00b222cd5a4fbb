"""Note the data files that the program opens, for a case to carry and a fingerprint to cover."""

import os
import re
import sys
import sysconfig
from contextlib import suppress
from types import FrameType
from typing import Any

MAX_FILES = 200  # a data loader may open millions
_NOT_DATA = re.compile(r"\.(pyc|so)$|-packages/|\.(egg|dist)-info/|^/(proc|sys|dev|etc|run)/|__pycache__")
_COMPILER = re.compile(
    r"/torch/(_inductor|_dynamo|_functorch)/|/(triton|filelock)/|/magicc/(agent|bundle|dynamo|serve|trace)/"
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class OpenedFiles:
    """It sees what goes through Python's `open`, from the import of torch on."""

    def __init__(self, most: int = MAX_FILES, with_python: bool = False) -> None:
        """`with_python` adds `.py` files, for a config that is run and not imported."""
        self._most, self._with_python = most, with_python
        self.read: dict[str, None] = {}
        self.written: set[str] = set()  # before any read, so a replay writes them again
        sys.addaudithook(self._audit)

    def _audit(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and len(self.read) < self._most:
            with suppress(Exception):  # the program's open must not fail for this
                self._note(details[0], details[2], sys._getframe(1))

    def _note(self, path: Any, flags: int, caller: FrameType | None) -> None:
        file = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        if file in self.read or file in self.written or _NOT_DATA.search(file) or file.startswith(_STANDARD_LIBRARY):
            return
        if file.endswith(".py") and not self._with_python:
            return
        while caller and _is_pythons(caller.f_code.co_filename):
            caller = caller.f_back
        if caller and _COMPILER.search(caller.f_code.co_filename):
            return
        if flags & (os.O_TRUNC | os.O_EXCL | os.O_WRONLY):
            if len(self.written) < self._most:
                self.written.add(file)
        elif os.path.isfile(file):  # noqa: PTH113
            self.read[file] = None


def _is_pythons(file: str) -> bool:
    return file.startswith(("<frozen", _STANDARD_LIBRARY)) and "-packages/" not in file
