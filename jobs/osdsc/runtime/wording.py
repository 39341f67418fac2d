"""Lists, numbers and settings, as people read them."""

import json
import math
from collections.abc import Iterable, Mapping


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    if 999.5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"


def contrasted(first: float, second: float) -> tuple[str, str]:
    """Two numbers to the same decimal place, which shows two digits of their difference."""
    places = max(0, 1 - math.floor(math.log10(abs(first - second) or 1)))
    if places > 8 or max(abs(first), abs(second)) >= 1e12:
        return number(first), number(second)
    return f"{first:z,.{places}f}", f"{second:z,.{places}f}"


def compact(value: float) -> str:
    """For an axis, where room is short: 150k, 2M."""
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if max(size, 1e5) <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0.0:,.6g}"


def percent(share: float, places: int = 1) -> str:
    """Never rounded to none or all."""
    step = 0.01 / 10**places
    if 0 < share < step:
        return f"<{step:.{places}%}"
    return f">{1 - step:.{places}%}" if 1 - step < share < 1 else f"{share:.{places}%}".replace(".0%", "%")


def evidence(share: float) -> str:
    """No choice is certain, or impossible."""
    return percent(min(max(share, 1e-9), 1 - 1e-9))


def covered(share: float) -> str:
    return "all rows" if share == 1 else f"{percent(share)} of rows"


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.2g} ms" if seconds < 0.0995 else "0.1 s"
    if seconds < 120:
        return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds:.2f} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def memory(megabytes: float) -> str:
    return f"{number(megabytes)} MB" if megabytes < 1000 else f"{number(megabytes / 1000)} GB"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def score(value: float) -> str:
    return f"{value:z.3f}"


def value_text(value: object) -> str:
    """A setting's value, as it would be typed."""
    if isinstance(value, str):
        return value
    return f"{value:,}" if type(value) is int else json.dumps(value, ensure_ascii=False, default=str)


def key_text(key: str) -> str:
    """A dotted key, without the part that goes without saying."""
    return key if key == "data.generate.seed" else key.removeprefix("clustering.").removeprefix("data.generate.")


def choices_text(choices: Mapping[str, object], pair: str = "{}\xa0=\xa0{}", between: str = ", ") -> str:
    pairs = (pair.format(key_text(key), value_text(value)) for key, value in choices.items())
    return between.join(pairs) or "the base config"
