"""Dates as days since 1970."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time

DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d\d?:\d\d.*)?")
ISO = "%Y-%m-%d"
_ORDERS = (ISO, "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")
DAY_SECONDS = 86_400


def to_days(cell: str, order: str) -> float | None:
    """A time with no zone is taken for UTC."""
    day, clock = re.split("[ T]", f"{cell.strip()} ", maxsplit=1)
    try:
        clock = re.sub(r"^(?=\d:)", "0", clock.strip().removesuffix(" UTC")) or "00:00"
        moment = datetime.combine(datetime.strptime(day, order), time.fromisoformat(clock))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / DAY_SECONDS


def find_order(cells: Sequence[str]) -> str:
    """The one order of day and month that reads every cell, or else ISO's, under which such cells are errors."""
    orders = [order for order in _ORDERS if all(to_days(cell, order) is not None for cell in cells)]
    return orders[0] if len(orders) == 1 else ISO
