"""How a workflow tells what it is doing."""


class Progress:
    """Ignores everything; the terminal's display overrides it."""

    def stage(self, title: str, steps: int | None = None) -> None:
        """A new stage begins."""

    def step(self, detail: str) -> None:
        """One step of the current stage is done."""
