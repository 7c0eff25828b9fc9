"""HTML and SVG that are safe by construction: any string that `tag` did not make is text."""

import html
from collections.abc import Iterable
from typing import Any, TypeAlias

_VOID = ("img", "meta")


class Markup(str):
    """What needs no more escaping. Any string operation on it gives plain text again."""


Content: TypeAlias = "str | Iterable[Content] | None"


def join(*content: Content) -> Markup:
    parts = []
    for part in content:
        if isinstance(part, str):
            parts.append(part if isinstance(part, Markup) else html.escape(part, quote=False))
        elif part is not None:
            parts.append(join(*part))
    return Markup("".join(parts))


def tag(name: str, /, *content: Content, **attributes: Any) -> Markup:
    """An element. Write `class_` for class and `stroke_width` for stroke-width; None is unset."""
    opening = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{opening}>" if name in _VOID else f"<{opening}>{join(*content)}</{name}>")
