"""A piece of a page as plain data, so that one layout serves both the server and `cases.js`.

A node is a text, or a list of `"tag.class.class"`, perhaps a dict of attributes, and its children. `to_html`
escapes every text, and `cases.js` makes a text node of it, so no layout can let a user's text become markup.
"""

from typing import Any

from markupsafe import Markup, escape

Node = str | list[Any]


def node(spec: str, *children: Node | dict[str, str] | None) -> Node:
    """An element. Children that are None or empty are left out."""
    return [spec, *filter(None, children)]


def to_html(found: Node) -> Markup:
    if isinstance(found, str):
        return escape(found)
    spec, *children = found
    tag, *classes = spec.split(".")
    attributes = children.pop(0) if children and isinstance(children[0], dict) else {}
    if classes:
        attributes = {"class": " ".join(classes), **attributes}
    written = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
    start = "\n" if tag == "pre" else ""  # A parser drops the first line break in this element.
    return Markup(f"<{tag}{written}>{start}{''.join(map(to_html, children))}</{tag}>")
