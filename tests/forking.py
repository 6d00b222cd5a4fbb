"""`validate` without its new interpreters, for the tests that are not about them."""

from dataclasses import replace


def forking(options):
    """Each order gets a fork that has compiled nothing. Unlike a new interpreter, it ignores the config's `env`."""
    return replace(options, jobs=2, launcher=_Forking(options.launcher))


class _Forking:
    def __init__(self, launcher):
        self._launcher = launcher

    def spawn(self, env):
        return self._launcher.fork()

    def __getattr__(self, name):
        return getattr(self._launcher, name)
