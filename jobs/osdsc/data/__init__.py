"""Reading data and writing labels. Every command and every target goes through `open_source`."""

from osdsc.data.labels import read_labels, write_labels
from osdsc.data.source import Piece, Source, open_source
from osdsc.data.spec import DataSpec
from osdsc.data.table import Table

__all__ = ["DataSpec", "Piece", "Source", "Table", "open_source", "read_labels", "write_labels"]
