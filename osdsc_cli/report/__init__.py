"""The report: one self-contained HTML page about a run."""

from osdsc_cli.report.measures import Entry
from osdsc_cli.report.page import write_report

__all__ = ["Entry", "write_report"]
