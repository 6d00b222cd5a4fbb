"""Build HTML in which anything that is not `Markup` is text."""

from html import escape

from magicc.render.wording import visible


class Markup(str):
    pass


def tag(name: str, kind: str = "", /, *children: object, **attributes: object) -> Markup:
    """`kind` is its class. A child may be a list of children, or None for nothing."""
    named = ({"class": kind} if kind else {}) | {key.replace("_", "-"): value for key, value in attributes.items()}
    listed = "".join(f' {key}="{escape(visible(value))}"' for key, value in named.items())
    return Markup(f"<{name}{listed}>{_content(children)}</{name}>")


def _content(child: object) -> str:
    if isinstance(child, list | tuple):
        return "".join(map(_content, child))
    return "" if child is None else child if isinstance(child, Markup) else escape(visible(child))
