"""Places as a code host names them: relative to the repository."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

from magicc.config.nodes import find_document
from magicc.location import Location
from magicc.report.conclusion import Conclusion
from magicc.report.terminal import short_path


class Repository:
    def __init__(self, conclusion: Conclusion) -> None:
        declared, subject = conclusion.report.declared, conclusion.subject
        starts = [Path(os.path.realpath(each)) for each in (subject, ".")]
        folders = (folder for start in starts for folder in (start, *start.parents))
        checkouts = (folder for folder in folders if os.access(folder / ".git", os.F_OK))
        self._root = next(checkouts, Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve())
        files = [Path(declared.file)] if declared and declared.file else []
        files += [*filter(None, (find_document(subject, stem) for stem in ("case", "magicc"))), subject]
        home = next(filter(None, map(self._relative, files)), None)
        self._home = Location(home or subject.name or ".", 1)

    def shown(self, location: Location) -> Location:
        return replace(location, file=self._find(location) or short_path(location.file))

    def anchor(self, location: Location | None) -> Location:
        """Where to attach a finding. One with no line in the repository goes to the top of the config or case."""
        file = location and self._find(location)
        return replace(location, file=file) if location and file else self._home

    def _find(self, location: Location) -> str | None:
        if "-packages/" in location.file:
            return None
        return self._relative(location.file) or self._original(location)

    def _relative(self, file: str | Path) -> str | None:
        path = Path(os.path.realpath(file))
        is_here = path.is_relative_to(self._root) and os.path.isfile(path)  # noqa: PTH113
        return path.relative_to(self._root).as_posix() if is_here else None

    def _original(self, copy: Location) -> str | None:
        """A bundle names its own copy of a source, or where it was warmed. Find the tracked file with that line."""
        if not (copy.line and copy.text.strip()):
            return None
        try:
            listing = subprocess.run(["git", "ls-files", "-z"], cwd=self._root, capture_output=True).stdout
            files = [each for each in os.fsdecode(listing).split("\0") if Path(each).name == Path(copy.file).name]
            lines = {each: (self._root / each).read_text(errors="replace").split("\n") for each in files}
        except OSError:
            return None
        same = [each for each in files if copy.text.strip() in "".join(lines[each][copy.line - 1 : copy.line])]
        return same[0] if len(same) == 1 else None
