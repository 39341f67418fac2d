"""What the report is told about each trial."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """One planned trial. `varied` holds its swept keys under their dotted names; `result` is None until it has run."""

    varied: Mapping[str, Any]
    repeat: int
    trial: Any
    result: Any
