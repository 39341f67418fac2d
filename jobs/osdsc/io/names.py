"""Columns as users name them."""

import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.io.spec import DataSpec
from osdsc.runtime.wording import listed


def numbered(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"column{number}" for number in range(1, count + 1)]


def distinct(titles: Sequence[str]) -> list[str]:
    """A name for every column, and no name twice."""
    taken: dict[str, None] = {}
    for title, fallback in zip(titles, numbered(len(titles)), strict=True):
        name = title or fallback
        while name in taken:
            name = f"{name} ({fallback})"
        taken[name] = None
    return list(taken)


def folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def find(wanted: str, names: Sequence[str]) -> int | None:
    """By name, or else whatever its case and spacing."""
    if wanted in names:
        return names.index(wanted)
    matches = [place for place, name in enumerate(names) if folded(name) == folded(wanted)]
    if len(matches) > 1:
        places = listed(str(place + 1) for place in matches)
        raise InputError(f"{wanted!r} could be any of columns {places}: give its position instead")
    return matches[0] if matches else None


def locate(wanted: str, names: Sequence[str]) -> int | None:
    """As `find` does, or else by position, from 1 or back from -1."""
    if (place := find(wanted, names)) is not None:
        return place
    if wanted.removeprefix("-").isdecimal() and 0 < abs(position := int(wanted)) <= len(names):
        return position - 1 if position > 0 else len(names) + position
    return None


def require(wanted: str, names: Sequence[str], option: str) -> int:
    place = locate(wanted, names)
    if place is None:
        near = get_close_matches(wanted, names, 1)
        what = {"--truth": "column or file", "--sheet": "sheet"}.get(option, "column")
        hint = f"did you mean {near[0]!r}?" if near else f"the {what.split()[0]}s are {listed(names)}"
        raise InputError(f"{option}: there is no {what} {wanted!r}; {hint}")
    return place


def choose(names: Sequence[str], columns: Sequence[str], exclude: Sequence[str]) -> list[int]:
    """The places of the named columns, or else of all, but for those excluded."""
    barred = {require(name, names, "--exclude") for name in exclude}
    wanted = [require(name, names, "--columns") for name in columns] or range(len(names))
    return [place for place in dict.fromkeys(wanted) if place not in barred]


def as_in(wanted: Sequence[str], names: Sequence[str], uri: str) -> list[str]:
    """What another file calls the wanted columns."""
    exact = set(names)
    return [name if name in exact else names[require(name, names, uri)] for name in wanted]


def locate_truth(truth: str | None, names: Sequence[str]) -> int | None:
    """None if there is no truth, or if it is a file."""
    if truth is None or (
        locate(truth, names) is None and ("/" in truth or storage.exists(truth) or storage.walk(truth))
    ):
        return None
    return require(truth, names, "--truth")


def refuse_options(
    spec: DataSpec, what: str, options: Sequence[str] = ("id", "columns", "exclude", "keep_columns", "categories")
) -> None:
    """An option that would be ignored is a mistake to point out."""
    for option in options:
        if getattr(spec, option):
            raise InputError(f"--{option.replace('_', '-')} does not apply to {what}")
