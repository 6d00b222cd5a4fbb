"""Tell what must not be written into a bundle or a message."""

import re
from typing import Any

_SECRET_VARIABLE = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(^|_)(TOKEN|AUTH|AUTHORIZATION|COOKIE|DSN|PAT)(_|$)|KEY(_ID)?$", re.I
)
# Narrower, since a model has arguments such as `pad_token` and `key`.
_SECRET_ARGUMENT = re.compile(r"secret|password|credential|^token$|(hf|auth|access|api)_token$|(api|access)_?key", re.I)
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]+")
_SIGNED = re.compile(r"://[^\s?]*\?\S*(token|key|sig|secret|password|credential|auth)[\w-]*=", re.I)


def redact(text: str) -> str:
    """`text` without the user, password and query of each URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def is_secret_variable(name: str, value: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name)) or _has_credentials(value)


def is_secret_argument(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(is_secret_argument(str(key), item) for key, item in value.items())
    if isinstance(value, list):
        return any(is_secret_argument(name, item) for item in value)
    return isinstance(value, str) and (bool(_SECRET_ARGUMENT.search(name)) or _has_credentials(value))


def _has_credentials(value: str) -> bool:
    return bool(_USER.search(value) or _SIGNED.search(value))
