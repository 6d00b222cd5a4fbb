"""A config's `env`, as a process gets it."""

import os
import re
from collections.abc import Mapping

# As a shell has it: `~` only as a whole folder, at the start of a path or of an item in a list of paths.
_HOME = re.compile(r"(?:^|(?<=:))~(?=[/:]|$)|\$HOME\b|\$\{HOME\}")


def expand_home(env: Mapping[str, str]) -> dict[str, str]:
    """It is done where the variables are set, so that a config or a bundle serves another user too."""
    home = os.path.expanduser("~")  # noqa: PTH111
    return {name: _HOME.sub(lambda _: home, value) for name, value in env.items()}
