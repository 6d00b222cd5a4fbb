import click


@click.group("cache")
def command() -> None:
    """List, verify, collect and ship bundles and torch's caches.

    \b
    Example:
      magicc cache ls
    """
