"""What a golden file keeps of a report, and what a later report must still have of it."""

import json

WORDING = {
    *("message", "hint", "context", "notes", "because", "seen", "fix", "next"),
    *("reason", "why", "detail", "problem", "subject", "skipped", "arguments", "rows.first", "rows.against"),
}
HOST = {"log", "seconds", "seconds_per_call", "pid", "last_used", "quarantined", "host", "cores", "bundle_bytes"}
_TYPES = {bool: "<bool>", int: "<number>", float: "<number>", str: "<text>", list: "<list>", dict: "<object>"}
ANYTHING = "<anything>"


def pinned(value, loose=(), anything=(), path=""):
    """`value`, with a type's name in place of each loose field, and only the presence of those under `anything`.

    A field is named by the end of its path, without list indices: `seconds`, or `misses.seconds`.
    """
    if _is_named(path, anything):
        return ANYTHING
    if value is not None and _is_named(path, {*WORDING, *HOST, *loose}) and not path.endswith(".misses.reason"):
        return _TYPES[type(value)]
    if isinstance(value, dict):
        return {key: pinned(item, loose, anything, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [pinned(item, loose, anything, path) for item in value]
    return value


def differences(golden, found, path=""):
    """Each place where `found` lacks what `golden` has. Objects may have gained fields; lists may not grow."""
    if golden == ANYTHING:
        return []
    if isinstance(golden, dict) and isinstance(found, dict):
        gone = [f"{path}.{key} is gone" for key in golden if key not in found]
        kept = [key for key in golden if key in found]
        return gone + [line for key in kept for line in differences(golden[key], found[key], f"{path}.{key}")]
    if isinstance(golden, list) and isinstance(found, list) and len(golden) == len(found):
        pairs = enumerate(zip(golden, found, strict=True))
        return [line for index, pair in pairs for line in differences(*pair, f"{path}[{index}]")]
    found_type = _TYPES.get(type(found))
    if golden in _TYPES.values():
        is_same = golden == found_type
    else:
        is_same = golden == found and _TYPES.get(type(golden)) == found_type  # to Python, True is 1
    return [] if is_same else [f"{path} was {json.dumps(golden)}, and is {json.dumps(found)}"]


def _is_named(path, names):
    return any(path.endswith(f".{name}") for name in names)
