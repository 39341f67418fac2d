"""Puts the page together."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from osdsc_cli.report.entry import Entry


def write_report(path: Path, name: str, entries: Sequence[Entry]) -> None:
    """Write the report of the run called `name`."""
    rows = "".join(f"<li>{escape(str(dict(entry.varied)))}</li>" for entry in entries)
    path.write_text(f"<!doctype html><meta charset=utf-8><h1>{escape(name)}</h1><ol>{rows}</ol>", encoding="utf-8")
