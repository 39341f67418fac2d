"""Reading data and writing labels. Every command and every target goes through `open_source`."""

from osdsc.io.label_files import read_labels, write_labels
from osdsc.io.source import Piece, Source, open_source
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table

__all__ = ["DataSpec", "Piece", "Source", "Table", "open_source", "read_labels", "write_labels"]
