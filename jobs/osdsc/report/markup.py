"""HTML in which every string is text. Only `tag` makes markup, so no caller can forget to escape."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple


class Html(NamedTuple):
    source: str


Content = Html | str | None | Iterable["Content"]
_VOID = {"input", "meta", "link", "wbr"}


def tag(element: str, *content: Content, **attributes: object) -> Html:
    """An element such as "p" or "p.note.wide". Underscores in attribute names stand for hyphens."""
    name, *classes = element.split(".")
    attributes["class"] = " ".join(classes) or None
    pairs = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items() if value is not None
    )
    return Html(f"<{name}{pairs}>" if name in _VOID else f"<{name}{pairs}>{_source(content)}</{name}>")


def _source(content: Content) -> str:
    if isinstance(content, Html):
        return content.source
    if isinstance(content, str):
        return escape(content, quote=False)
    return "".join(map(_source, content or ()))


def section(title: str, *content: Content, intro: str | None = None) -> Html:
    return tag("section", tag("h2", title), intro and tag("p.intro", intro), content)


def figure(title: str, *content: Content, note: str | None = None) -> Html:
    return tag("figure", tag("figcaption", tag("h3", title), note and tag("p", note)), content)


def table(head: Sequence[Content], rows: Iterable[Sequence[Content]], *, labels: int = 1) -> Html:
    """A table that scrolls sideways on a narrow screen. Its first `labels` columns are text, the rest numbers."""

    def cells(name: str, row: Sequence[Content]) -> Html:
        return tag("tr", (tag(f"{name}.text" if at < labels else name, cell) for at, cell in enumerate(row)))

    whole = tag("table", tag("thead", cells("th", head)), tag("tbody", (cells("td", row) for row in rows)))
    return tag("div.scroll", whole, tabindex=0)


def folded(items: Sequence[Html], shown: int, wrapper: str) -> Content:
    """The first items, and the others behind a click."""
    rest = items[shown:]
    more = tag("details", tag("summary", f"Show {len(rest):,} more"), tag(wrapper, rest)) if rest else None
    return [tag(wrapper, items[:shown]), more]
