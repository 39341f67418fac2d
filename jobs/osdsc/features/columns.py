"""What is known of a table's columns beyond their numbers."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

TABLE_COLUMNS = 50
"""Wider rows are taken for pixels or an embedding, whose columns are not treated one by one."""


class Columns(NamedTuple):
    """A category's cells hold `category_code`s, and a date's hold days. `categories` lists some values of each."""

    names: tuple[str, ...] = ()
    categories: Mapping[int, tuple[str, ...]] = {}
    dates: tuple[int, ...] = ()
    has_vector: bool = False

    @property
    def kinds(self) -> tuple[tuple[int, str], ...]:
        """The columns that are not plain numbers."""
        return (*((place, "categories") for place in self.categories), *((place, "dates") for place in self.dates))

    def name(self, place: int) -> str:
        return self.names[place] if self.names else f"column{place + 1}"


NO_COLUMNS = Columns()


def category_code(value: str) -> int:
    """The same in every task and every file, with no pass to list the values."""
    return zlib.crc32(value.encode())
