"""Delta tables, whose folders also hold files that are no longer part of them."""

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from osdsc.errors import InputError

LOG = "_delta_log"
_ENTRY = re.compile(r"(\d{20})\.(json|checkpoint(\.\d+\.\d+)?\.parquet)$")


def live_files(table: str, log: list[str], read: Callable[[str], bytes]) -> set[str]:
    """The paths within the table of its present files: those of the last checkpoint, and the commits since."""
    entries = sorted(
        (int(found[1]), found[2] != "json", uri)
        for uri in log
        if (found := _ENTRY.fullmatch(uri.rpartition(f"{LOG}/")[2]))
    )
    start = max((version for version, is_checkpoint, _ in entries if is_checkpoint), default=-1)
    entries = [entry for entry in entries if entry[0] > start or entry[:2] == (start, True)]
    if not entries or {version for version, *_ in entries} != set(range(max(start, 0), entries[-1][0] + 1)):
        raise InputError(f"{table} is a Delta table whose log cannot be followed: save its rows as plain Parquet")
    live: dict[str, dict[str, Any]] = {}
    for _, is_checkpoint, uri in entries:
        actions = list(_actions(read(uri), is_checkpoint))
        for action in actions:
            live.pop((action.get("remove") or {}).get("path", ""), None)
            if (
                dict((action.get("metaData") or {}).get("configuration") or {}).get("delta.columnMapping.mode", "none")
                != "none"
            ):
                raise InputError(f"{table} is a Delta table with mapped column names: save its rows as plain Parquet")
        live |= {action["add"]["path"]: action["add"] for action in actions if action.get("add")}
    if any(added.get("deletionVector") for added in live.values()):
        raise InputError(f"{table} is a Delta table with rows marked as deleted: run REORG TABLE ... APPLY (PURGE)")
    return set(map(unquote, live))


def _actions(content: bytes, is_checkpoint: bool) -> Iterator[dict[str, Any]]:
    if is_checkpoint:
        from pyarrow.parquet import ParquetFile

        return iter(ParquetFile(io.BytesIO(content)).read(["add", "metaData"]).to_pylist())
    return map(json.loads, filter(bytes.strip, content.splitlines()))
