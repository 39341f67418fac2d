"""The made-up tickets of the getting-started page."""

from pathlib import Path
from runpy import run_path

tickets = run_path(str(Path(__file__).parents[1] / "docs" / "make_tickets.py"))["tickets"]
