"""LIBSVM: a label, then index:value pairs. scikit-learn's reader stops at index 2^31, which hashed features pass."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from osdsc.errors import InputError
from osdsc.features import stays_sparse
from osdsc.io import names
from osdsc.io.formats.arrays import as_classes
from osdsc.io.formats.lines import Chunk, line_spans, parse_chunks, read_chunks
from osdsc.io.formats.reader import Reader, Span, reading
from osdsc.io.formats.values import CellError
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table, as_arrow, concatenate

LABEL = "label"
_KEPT_BYTES = 2**28
_UNMERGED_INDICES = 2**22
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_LINE = rf"^({_NUMBER}(\s+\d{{1,20}}:{_NUMBER})*)?$"


class _Parsed(NamedTuple):
    labels: np.ndarray
    lengths: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    n_skipped: int  # Lines that are no rows.


def _parse(chunk: Chunk) -> _Parsed:
    lines = pa.array(chunk.content.removeprefix(b"\xef\xbb\xbf").splitlines(), pa.string())
    lines = pc.ascii_trim_whitespace(pc.replace_substring_regex(lines, r"#.*|\sqid:\d+", ""))
    if (wrong := pc.index(pc.match_substring_regex(lines, _LINE), False).as_py()) >= 0:
        raise CellError(wrong, "not a label followed by index:value pairs")
    rows = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
    pairs = pc.split_pattern(pc.list_slice(rows, 1).flatten(), ":")
    columns = [
        pc.list_element(rows, 0).cast("float64"),
        pc.subtract(pc.list_value_length(rows), 1),
        pc.list_element(pairs, 0).cast("uint64"),
        pc.list_element(pairs, 1).cast("float64"),
    ]
    return _Parsed._make([*map(np.from_dlpack, columns), len(lines) - len(rows)])


class LibsvmReader(Reader):
    """Features are named by their indices, so that a file which lacks some still lines up with a model.

    Opening it takes a pass, to learn which indices occur. A small input is kept from that pass.
    """

    def __init__(self, files: list[File], form: str, spec: DataSpec) -> None:
        names.refuse_options(spec, "a LIBSVM file", ("id", "keep_columns", "categories"))
        if not all(name.isdecimal() or name == LABEL for name in spec.columns + spec.exclude):
            raise InputError("the columns of a LIBSVM file are named by their indices, such as 1,2,5")
        self._spec, self._lengths, self._kept = spec, Counter[str](), dict[str, list[_Parsed]]()
        keeps, n_stored, seen, classes = sum(file.size for file in files) <= _KEPT_BYTES, 0, [], set[float]()
        for file in files:
            for part in self._parsed(Span(file.uri)):
                self._lengths[file.uri] += len(part.labels)
                self._kept.setdefault(file.uri, []).extend([part] * keeps)
                n_stored += len(part.values)
                seen.append(np.from_dlpack(pc.unique(as_arrow(part.indices))))
                if sum(map(len, seen[1:])) > len(seen[0]) + _UNMERGED_INDICES:
                    seen = [np.unique(np.concatenate(seen))]
                # Two whole labels and one that is not are all that it takes to tell.
                classes |= {*np.unique(part.labels)[:2], *part.labels[part.labels != part.labels.round()][:1]}
        wanted, barred = (
            np.array([int(name) for name in given if name != LABEL], "u8") for given in (spec.columns, spec.exclude)
        )
        self._indices = np.setdiff1d(wanted if len(wanted) else np.concatenate(seen), barred)
        are_classes = spec.truth is None and len(classes) > 1 and all(label == np.round(label) for label in classes)
        self.has_truth_column = are_classes or names.locate_truth(spec.truth, [LABEL]) is not None
        self.n_features, self.feature_names = len(self._indices), tuple(map(str, self._indices))
        self.notes = (f"Features: {self.n_features:,} indices. Left out: {LABEL}{' (truth)' * self.has_truth_column}.",)
        n_rows = max(self._lengths.total(), 1)
        self.is_sparse = stays_sparse(self.n_features, n_rows * self.n_features, n_stored)
        self.row_bytes = max(1, 12 * n_stored / n_rows if self.is_sparse else 8 * self.n_features)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kept": {}}

    def _parsed(self, span: Span) -> Iterator[_Parsed]:
        with reading(span.uri):
            yield from parse_chunks(_parse, read_chunks(span, self._spec))

    def estimate_rows(self, file: File) -> int:
        return self._lengths[file.uri]

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        expansion = max(self._lengths[file.uri] * self.row_bytes / file.size, 1)
        return line_spans(file, self._spec, int(span_bytes / expansion) + 1)

    def read(self, span: Span) -> Table:
        parts = (span == Span(span.uri) and self._kept.get(span.uri)) or self._parsed(span)
        return concatenate([self._table(part) for part in parts])

    def _table(self, part: _Parsed) -> Table:
        places = np.searchsorted(self._indices, part.indices)
        listed = self._indices.take(places, mode="clip") == part.indices
        offsets = np.r_[0, np.cumsum(listed)][np.r_[0, np.cumsum(part.lengths)]]
        points = sparse.csr_array((part.values[listed], places[listed], offsets), (len(part.labels), self.n_features))
        points.sort_indices()
        if not points.has_canonical_format:
            raise InputError(f"{self._spec.path}: a row gives one index twice")
        return Table(
            points if self.is_sparse else points.toarray(),
            truth=as_classes(part.labels, "the label") if self.has_truth_column else None,
            skipped=+Counter({"blank or of comment": part.n_skipped}),
        )
