"""Files at a URL, through fsspec, with retries. No message from here holds a credential."""

import errno
import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec  # type: ignore[import-untyped]

from magicc.bundle.drafts import draft_in
from magicc.bundle.secrets import redact
from magicc.errors import CannotRunError, InputError, MagiccError

T = TypeVar("T")

PAUSES = (0.25, 1.0, 4.0)  # seconds, before each further attempt
MAX_PAUSE = 300
_SILENCE_SECONDS = 60
_ABANDONED_SECONDS = 86400
# These stores show an object only when it is whole.
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_TRANSIENT_CODES = (errno.EIO, errno.EBUSY, errno.EAGAIN, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO))
# By name, since the libraries that define them may not be installed.
_TRANSIENT_CLASSES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError"),
}


class Transport:
    def __init__(self, url: str) -> None:
        self.shown = redact(url)
        scheme = url.partition("://")[0] if "://" in url else "file"
        self.is_http = scheme in ("http", "https")
        self._whole_objects = scheme in _DRIVERS
        user = re.search(r"://([^/]*)@", url)
        place, _, query = url.partition("?") if self.is_http else (url, "", "")
        self._query = f"?{query}" if query else ""
        secrets = [user[1], user[1].partition(":")[2]] if user else []
        self._secrets = [each for secret in (*secrets, query) for each in (secret, unquote(secret)) if each]
        if self._whole_objects and ("@" in url or url != self.shown):
            # A secret key may hold a slash, so nothing of such a URL is safe to show.
            raise InputError("usage", f"a {scheme} URL takes no credentials", hint="put them in the environment")
        try:
            self._files, root = fsspec.core.url_to_fs(place, skip_instance_cache=True, **self._options())
        except ImportError as error:
            hint = f"pip install {_DRIVERS[scheme]}" if scheme in _DRIVERS else self._format(error)
            raise CannotRunError("no-driver", f"nothing is installed that reads {scheme} URLs", hint=hint) from None
        except ValueError as error:
            hint = "name a folder, or an s3, gs or https URL"
            raise InputError("usage", f"{self.shown} is no remote: {self._format(error)}", hint=hint) from None
        self._root = root.rstrip("/")

    def fetch(self, name: str, file: Path, limit: int) -> bool:
        """Download `name` to `file`, and return whether it exists. An empty name means the URL itself."""
        shown = self.shown

        class Watch(fsspec.Callback):  # type: ignore[misc]
            def call(self, *args: Any, **kwargs: Any) -> None:
                if max(self.size or 0, self.value) > limit:
                    raise InputError("too-large", f"{name or shown} is past the limit of {limit:,} bytes")

        try:
            self._retry(lambda: self._files.get_file(self._path(name) + self._query, str(file), callback=Watch()))
        except FileNotFoundError:
            return False
        return file.is_file()

    def send(self, file: Path, name: str) -> None:
        """Upload `file` as `name`, which appears only when it is complete."""
        path = self._path(name)
        folder = path.rpartition("/")[0]

        def through_a_draft() -> None:
            draft = f"{folder}/.{uuid.uuid4().hex}.tmp"
            self._files.makedirs(folder, exist_ok=True)
            try:
                self._files.put_file(str(file), draft)
                self._files.mv(draft, path)
            except BaseException:
                with suppress(Exception):
                    self._files.rm_file(draft)
                raise

        def through_a_locked_draft() -> None:
            with draft_in(Path(folder)) as draft:
                shutil.copyfile(file, draft)
                draft.replace(path)

        try:
            if self._whole_objects:
                self._retry(lambda: self._files.put_file(str(file), path))
            else:
                self._retry(through_a_locked_draft if getattr(self._files, "local_file", False) else through_a_draft)
                self._remove_old_drafts(folder)
        except FileNotFoundError as error:
            message = f"{self.shown} cannot be written: {self._format(error)}"
            raise InputError("remote", message, hint="make the bucket first") from None

    def _remove_old_drafts(self, folder: str) -> None:
        """Those that have no lock to tell by, such as the first release's."""
        with suppress(Exception):  # not every file system has times, and the push is done
            for path in self._files.glob(f"{folder}/.{'?' * 32}.tmp"):
                if time.time() - self._files.modified(path).timestamp() > _ABANDONED_SECONDS:
                    self._files.rm_file(path)

    def names(self, folder: str) -> list[str]:
        self._files.invalidate_cache()
        try:
            entries = self._retry(lambda: self._files.ls(self._path(folder), detail=True))
        except FileNotFoundError:
            return []
        paths = [entry["name"] for entry in entries if entry["type"] != "directory"]
        return sorted(name for path in paths if (name := path.rpartition("/")[2]) and not name.startswith("."))

    def _options(self) -> dict[str, Any]:
        if not self.is_http:
            return {}
        import aiohttp

        # The default gives a whole download five minutes, however well it goes.
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}, "encoded": bool(self._query)}

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    def _retry(self, action: Callable[[], T]) -> T:
        pauses = list(PAUSES)
        while True:
            try:
                return action()
            except (FileNotFoundError, MagiccError):
                raise
            except Exception as error:  # each driver has errors of its own
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                if (transient := _is_transient(error)) and (asked := _retry_after(error)) > MAX_PAUSE:
                    message = f"{self.shown} asks not to be tried again for {asked:.0f} s: {self._format(error)}"
                    raise CannotRunError("remote", message, hint="run it again then") from None
                if not transient or not pauses:
                    tries = f" in {len(PAUSES) + 1} attempts" if transient else ""
                    raise CannotRunError(
                        "remote",
                        f"{self.shown} could not be used{tries}: {self._format(error)}",
                        hint="check the URL, the network and the credentials",
                    ) from None
            time.sleep(max(pauses.pop(0), asked))

    def _format(self, error: Exception) -> str:
        text = redact(f"{type(error).__name__}: {error}")
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _is_transient(error: Exception) -> bool:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(status, int):
        return status >= 500 or status in (408, 429)
    named = not _TRANSIENT_CLASSES.isdisjoint(kind.__name__ for kind in type(error).__mro__)
    return named or getattr(error, "errno", None) in _TRANSIENT_CODES


def _retry_after(error: Exception) -> float:
    """The seconds that the server asks for, as a number or a date (RFC 9110, 10.2.3). 0 if it asks for none."""
    text = (getattr(error, "headers", None) or {}).get("Retry-After", "").strip()
    if text.isascii() and text.isdecimal():
        return float(text)
    with suppress(ValueError):
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return 0
