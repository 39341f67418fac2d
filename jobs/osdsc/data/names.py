"""Columns as users name them, and lists of them in messages."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from osdsc.errors import InputError


def numbered(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"column{number}" for number in range(1, count + 1)]


def _folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def locate(wanted: str, names: Sequence[str]) -> int | None:
    """By name; else whatever its case and spacing; else by position, from 1 or back from -1."""
    if wanted in names:
        matches = [place for place, name in enumerate(names) if name == wanted]
    else:
        matches = [place for place, name in enumerate(names) if _folded(name) == _folded(wanted)]
    if len(matches) > 1:
        places = listed(str(place + 1) for place in matches)
        raise InputError(f"{wanted!r} could be any of columns {places}: give its position instead")
    if matches:
        return matches[0]
    if wanted.removeprefix("-").isdecimal() and 0 < abs(position := int(wanted)) <= len(names):
        return position - 1 if position > 0 else len(names) + position
    return None


def require(wanted: str, names: Sequence[str], option: str) -> int:
    place = locate(wanted, names)
    if place is None:
        near = get_close_matches(wanted, names, 1)
        hint = f"did you mean {near[0]!r}?" if near else f"the columns are {listed(names)}"
        raise InputError(f"{option}: there is no column {wanted!r}; {hint}")
    return place


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
