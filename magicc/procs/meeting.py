"""A place for a process to call back to, when no descriptor can be handed to it."""

import os
import socket
from typing import Self


class Meeting:
    """A socket in `folder`, which only this user can reach."""

    def __init__(self, folder: str) -> None:
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        # A socket's path may have 107 bytes, and a temporary folder's can have more.
        self.address = f"/proc/{os.getpid()}/fd/{self._folder}/socket"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(self.address)
        self.listener.listen(socket.SOMAXCONN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.close()
        os.close(self._folder)
