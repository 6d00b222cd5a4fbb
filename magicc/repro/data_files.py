"""Choose the data files that a case carries. The rest are named, each with the reason."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from magicc.bundle.secrets import is_secret_argument
from magicc.record.scrub import Scrubber

MAX_FILE_BYTES, MAX_TOTAL_BYTES = 1 << 20, 16 << 20
_MAX_NAMED = 8
_SECRET_FILE = re.compile(
    r"(^|/)(\.env(\..*)?|\.netrc|\.pgpass|\.pypirc|id_(rsa|dsa|ecdsa|ed25519)|[^/]*\.(pem|key|p12|pfx|env))$"
    r"|/\.(ssh|aws|kube|docker|gnupg)/|(^|[/_.-])(secrets?|credentials?|passwords?|token|api_?key)([_.-][^/]*)?$",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    r"PRIVATE KEY-----|\b(hf_\w{30}|AKIA[A-Z0-9]{16}|sk-[\w-]{20}|gh[pos]_\w{30}|xox[bp]-[\w-]{10})"
)
# A number is no secret: a tokenizer's vocabulary has `"password": 4021`.
_SETTING = re.compile(r"""(?<![\w-])([\w-]{3,64})["']? *[:=] *["']?(?![\d.]+\b)([^\s"',{\[]{6,})""")


@dataclass
class DataFiles:
    carried: dict[Path, bytes] = field(default_factory=dict)
    left_out: dict[Path, str] = field(default_factory=dict)  # with the reason

    def requires(self, cwd: Path) -> list[str]:
        lines = [f"{_shown(file, cwd)}, {why}" for file, why in self.left_out.items()]
        secrets = [line for line in lines[_MAX_NAMED:] if line.endswith("secret")]
        rest = len(lines[_MAX_NAMED:]) - len(secrets)
        return [*lines[:_MAX_NAMED], *secrets, *([f"{rest:,} more files that it reads"] if rest else [])]


def choose_data(files: Iterable[Path], root: Path, fixed_paths: Collection[str]) -> DataFiles:
    """`root` is the folder that the case stands for. `fixed_paths` are the absolute paths in the source."""
    chosen, scrubber, total = DataFiles(), Scrubber(), 0
    for file in dict.fromkeys(files):
        try:
            size = file.stat().st_size
            content = file.read_bytes() if size <= MAX_FILE_BYTES else b""
        except OSError:
            chosen.left_out[file] = "which it read and which is gone"
            continue
        if _is_secret(file.relative_to(root) if file.is_relative_to(root) else file, content, scrubber):
            chosen.left_out[file] = "left out since it may hold a secret"
        elif size > MAX_FILE_BYTES or total + size > MAX_TOTAL_BYTES:
            chosen.left_out[file] = f"left out for its size, {size / (1 << 20):,.1f} MiB"
        elif not file.is_relative_to(root) or any(map(file.is_relative_to, fixed_paths)):
            chosen.left_out[file] = "which it reads from a fixed place"
        else:
            chosen.carried[file], total = content, total + size
    return chosen


def named_files(sources: Mapping[Path, bytes], folders: Collection[Path]) -> Iterator[Path]:
    """The files that the source names in a string. An extension, such as safetensors, opens a file unseen."""
    for source, content in sources.items():
        for text in _strings(content):
            files = (Path(os.path.normpath(folder / text)) for folder in (*folders, source.parent))
            yield from (file for file in files if file.suffix != ".py" and os.path.isfile(file))  # noqa: PTH113


def absolute_paths(sources: Mapping[Path, bytes]) -> set[str]:
    return {text for content in sources.values() for text in _strings(content) if re.match(r"/[^/]+/[^/]", text)}


def _strings(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if (
                isinstance(node, ast.Constant)
                and isinstance(node.value, str)
                and re.fullmatch(r"[^\0\n]{3,200}", node.value)
            ):
                yield node.value


def _is_secret(name: Path, content: bytes, scrubber: Scrubber) -> bool:
    text = content.decode(errors="replace")
    has_setting = any(is_secret_argument(key.replace("-", "_"), value) for key, value in _SETTING.findall(text))
    return (
        bool(_SECRET_FILE.search(f"/{name}") or _SECRET_TEXT.search(text)) or has_setting or scrubber.has_secret(text)
    )


def _shown(file: Path, cwd: Path) -> Path:
    return file.relative_to(cwd) if file.is_relative_to(cwd) else file
