"""LIBSVM: a label, then index:value pairs. scikit-learn's reader stops at index 2^31, which hashed features pass."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from osdsc.errors import InputError
from osdsc.features import in_working_form
from osdsc.io import names
from osdsc.io.formats.arrays import as_classes
from osdsc.io.formats.in_memory import InMemoryReader, check_size
from osdsc.io.formats.lines import Chunk, parse_chunks, read_chunks
from osdsc.io.formats.reader import Span, reading
from osdsc.io.formats.values import CellError
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table

LABEL = "label"
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_LINE = rf"^({_NUMBER}(\s+\d{{1,20}}:{_NUMBER})*)?$"


def _parse(chunk: Chunk) -> tuple[Any, ...]:
    """Each row's label and length, the indices, the values, and how many lines are no rows."""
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
    return *map(np.from_dlpack, columns), [len(lines) - len(rows)]


def open_libsvm(files: list[File], form: str, spec: DataSpec) -> InMemoryReader:
    """Features are named by their indices, so that a file which lacks some still lines up with a model."""
    names.refuse_options(spec, "a LIBSVM file", ("id", "keep_columns", "categories"))
    check_size(files)
    parts: list[tuple[Any, ...]] = []
    for file in files:
        with reading(file.uri):
            parts += parse_chunks(_parse, read_chunks(Span(file.uri), spec))
    labels, lengths, stored, values, skipped = map(np.concatenate, zip(*parts, strict=True))
    if not all(name.isdecimal() or name == LABEL for name in spec.columns + spec.exclude):
        raise InputError("the columns of a LIBSVM file are named by their indices, such as 1,2,5")
    wanted, barred = (
        np.array([int(name) for name in given if name != LABEL], "u8") for given in (spec.columns, spec.exclude)
    )
    indices = np.setdiff1d(wanted if len(wanted) else stored, barred)
    listed = np.isin(stored, indices)
    offsets = np.r_[0, np.cumsum(listed)][np.r_[0, np.cumsum(lengths)]]
    points = sparse.csr_array(
        (values[listed], np.searchsorted(indices, stored[listed]), offsets), (len(labels), len(indices))
    )
    points.sort_indices()
    if not points.has_canonical_format:
        raise InputError(f"{spec.path}: a row gives one index twice")
    are_classes = spec.truth is None and np.array_equal(labels, labels.round()) and len(np.unique(labels)) > 1
    is_truth = are_classes or names.locate_truth(spec.truth, [LABEL]) is not None
    table = Table(
        in_working_form(points),
        truth=as_classes(labels, "the label") if is_truth else None,
        feature_names=tuple(map(str, indices)),
        notes=(f"Features: {len(indices):,} indices. Left out: {LABEL}{' (truth)' * is_truth}.",),
        skipped=+Counter({"blank or of comment": int(skipped.sum())}),
    )
    return InMemoryReader(table, is_truth)
