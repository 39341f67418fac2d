"""An input, opened: read whole in this process, or in pieces by Spark tasks, with the same rows either way."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from osdsc.errors import InputError
from osdsc.features.imputation import Imputer
from osdsc.io import names, storage
from osdsc.io.class_files import ClassFile
from osdsc.io.formats.detect import data_files, open_reader
from osdsc.io.formats.reader import Reader, Span, reading
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import UNKNOWN, Gaps, Table, skipped_notes
from osdsc.runtime.file_rows import STREAMED_VALUES
from osdsc.runtime.memory import require_memory
from osdsc.runtime.threads import each
from osdsc.runtime.wording import counted, listed

Map = Callable[[Callable[[Any], Any], list[Any]], list[Any]]
"""Applies a picklable function to each item, keeping their order: in threads, or in Spark tasks."""

MOST_UNUSABLE = 0.05
MEDIAN_CELLS = 1 << 22
ID_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows `start` to `stop` of a source. It is picklable, and a task can read it alone."""

    reader: Reader
    span: Span
    start: int
    stop: int
    truth_file: ClassFile | None = None
    imputer: Imputer | None = None
    missing: tuple[str, ...] = ()
    skipped: Counter[str] = field(default_factory=Counter)
    """The first piece has those of the whole source, since a span with no rows makes no piece."""

    def __len__(self) -> int:
        return self.stop - self.start

    def read(self) -> Table:
        """Its notes hold no counts, so that those of many pieces can be said once."""
        with reading(self.span.uri):
            table = self.reader.read(self.span).slice(0, len(self))
        if len(table) != len(self):
            raise InputError(f"{self.span.uri} changed while it was being read")
        table = replace(table, first_row=self.start, feature_names=self.reader.feature_names, skipped=self.skipped)
        table, notes = _with_truth(_without_codes(table, self.missing), self.truth_file), []
        if _is_masked(table.truth):
            notes.append("The scores leave out rows of unknown class.")
        if self.imputer and not table.usable.all():
            notes.append(f"Filled missing values {self.imputer.method}.")
            table = replace(table, points=self.imputer.fill(table.points))
        return table.noting(notes)


class Source:
    """Opening one reads only the head of the input, and checks the options against it."""

    def __init__(
        self, spec: DataSpec, reader: Reader, files: list[File], fill: Imputer | bool, keeps_ids: bool
    ) -> None:
        self.spec, self._reader, self._files, self._fill = spec, reader, reader.stands_for(files), fill
        self.imputer: Imputer | None = None
        """What filled the gaps, once rows have been read."""
        self.name = spec.path or spec.dataset or "the generated data"
        self.stored_width = reader.n_features
        """Before any row numbers are left out."""
        if spec.text and (spec.graph or not hasattr(reader, "selection")):
            raise InputError(f"--text needs a table with named columns, and {self.name} is none")
        with reading(self.name):
            if not (spec.columns or keeps_ids) and reader.n_features > 1 and (ids := self._numbering_columns()):
                reader.leave_out(ids)
        self.columns, self.doubts = reader.columns._replace(names=reader.feature_names or ()), reader.doubts
        self.n_features, self.feature_names = reader.n_features, reader.feature_names
        self.vector_columns = reader.selection.vector_columns if hasattr(reader, "selection") else ()
        self.is_sparse, self.row_bytes, self.notes = reader.is_sparse, reader.row_bytes, reader.notes
        self.files = files if spec.path else []
        self.truth_file = None if reader.has_truth_column else spec.truth
        self._truth_files = storage.find(self.truth_file) if self.truth_file else []
        if not self.n_features:
            raise InputError(f"{self.name} has no numeric column to cluster. {' '.join(self.notes)}".strip())

    def _numbering_columns(self) -> list[int]:
        """Whole numbers that never repeat, though they fill most of their range, are ids in whatever order."""
        reader, ids, shuffled = self._reader, [], dict[tuple[float, float], list[int]]()
        distinct = {
            place: some
            for place, some in reader.whole_numbers(self._files[0]).items()
            if 10 <= len(some) == len(set(some))
        }
        places = [place for place, some in distinct.items() if max(some) - min(some) < 2 * self._total_rows]
        if not places:
            return []
        limit = min(ID_ROWS, max(self.spec.rows or ID_ROWS, 100), 1 + 4 * MEDIAN_CELLS // reader.n_features)
        points = reader.read_all(self._files[:1], limit).points[:limit, places]
        for place, cells in zip(
            places, (points if isinstance(points, np.ndarray) else points.toarray()).T, strict=True
        ):
            cells = cells[np.isfinite(cells)].astype(float)
            count, span = len(cells), np.ptp(cells) + 1
            is_dense = span == count or 20 * span < min(count**2, 40 * self._total_rows)  # Chance would give ten ties.
            if is_dense and len(np.unique(cells)) == count:
                ids.append(place)
                if (np.diff(cells) < 0).any():
                    shuffled.setdefault((cells.min(), span), []).append(place)
        # Several orders of the same numbers are ranks, which measure the rows.
        ids = [place for place in ids if not any(place in same for same in shuffled.values() if len(same) > 1)]
        return ids if len(ids) < reader.n_features else ids[:1]

    @property
    def reader(self) -> Reader:
        return self._reader

    @property
    def inputs(self) -> list[File]:
        """Every file that is read, which no output may replace."""
        return self.files + self._truth_files

    @property
    def estimated_rows(self) -> int:
        """Quick, from a sample of the files. Text gives an estimate; `pieces` counts."""
        return min(self._total_rows, self.spec.rows or self._total_rows)

    @cached_property
    def _total_rows(self) -> int:
        sample = self._files[:: max(1, len(self._files) // 8)]
        with reading(self.name):
            rows = sum(map(self._reader.estimate_rows, sample))
        return round(rows * sum(file.size for file in self._files) / sum(file.size for file in sample))

    def fingerprint(self) -> str:
        """Changes when an input file does; the settings in `spec` are not part of it."""
        versions = [(file.uri.rpartition("/")[2], file.size, file.modified) for file in self.inputs]
        return hashlib.sha256(repr(versions).encode()).hexdigest()[:16]

    def read(self, for_graph: bool = True, streamed: bool = False) -> Table:
        """Every row, with notes on which columns were used and which rows cannot be.

        If they may be `streamed`, many dense rows stay in a file, where the format allows.
        """
        with reading(self.name):
            table = self._read_all(for_graph, streamed and not (self.is_sparse or self.spec.graph))
        table = table.slice(0, self.spec.rows or len(table))
        table = replace(table, feature_names=self.feature_names, notes=self.notes + table.notes)
        table = _without_codes(table, self.spec.missing)
        gaps = table.gaps()
        if self.spec.impute == "median" and gaps.unusable_rows:
            imputer = self._fit_imputer(lambda stride: [_every(stride, table)], len(table))
            table = replace(table, points=imputer.fill(table.points))
            note = f"Filled missing values in {counted(gaps.unusable_rows, 'row')} {imputer.method}"
            notes = [f"{note}: {self._blame(gaps)}.", *self.review(table.gaps())]
        else:
            notes = self.review(gaps)
        return self.with_classes(table.noting(notes))

    def with_classes(self, table: Table) -> Table:
        """The table of every row, with its truth."""
        table, notes = _with_truth(table, self._class_file(len(table))), []
        if table.truth is not None and _is_masked(table.truth):
            unknown = np.flatnonzero(np.ma.getmaskarray(table.truth))
            rows, first = counted(unknown.size, "row"), table.row_names(unknown[:1])[0]
            notes.append(f"The scores leave out {rows} of unknown class, starting with {first}.")
        return table.noting(notes)

    def _read_all(self, for_graph: bool, may_stream: bool) -> Table:
        n_rows = self.estimated_rows
        if may_stream and n_rows * self.n_features > STREAMED_VALUES:
            require_memory(n_rows, self.n_features, 0, for_graph)
            if (table := self._reader.stream_all(self._files, self.spec.rows)) is not None:
                return table
        require_memory(n_rows, self.n_features, self.row_bytes, for_graph)
        return self._reader.read_all(self._files, self.spec.rows)

    def pieces(self, piece_bytes: int = 1 << 26, run: Map = each) -> list[Piece]:
        """Consecutive pieces, none empty, that cover the rows. `run` does the passes that text and imputing need.

        The caller adds up the `gaps()` of their tables and passes the sum to `review`.
        """
        with reading(self.name):
            by_file = each(lambda file: self._reader.spans(file, piece_bytes), self._files)
        spans = [span for file_spans in by_file for span in file_spans]
        counts, skipped = [span.rows for span in spans if span.rows is not None], Counter[str]()
        if len(counts) < len(spans):
            spans, counts, skipped = _counted(self._reader, spans, run)
        n_rows = min(sum(counts), self.spec.rows or sum(counts))
        truth_file = self._class_file(n_rows)
        pieces = [
            Piece(self._reader, span, start, min(start + count, n_rows), missing=self.spec.missing)
            for span, start, count in zip(spans, accumulate(counts, initial=0), counts, strict=False)
            if count and start < n_rows
        ]
        if self.spec.impute == "median":
            self._fit_imputer(lambda stride: run(partial(_sample_piece, stride), pieces), n_rows)
        pieces[0] = replace(pieces[0], skipped=skipped)
        return [replace(piece, truth_file=truth_file, imputer=self.imputer) for piece in pieces]

    def review(self, gaps: Gaps) -> list[str]:
        """Notes on the lines that are no rows, and the rows that cannot be clustered. Too many of those is an error."""
        if not gaps.unusable_rows:
            return [*skipped_notes(gaps.skipped)]
        if gaps.unusable_rows > MOST_UNUSABLE * gaps.rows:
            raise InputError(
                f"{gaps.unusable_rows:,} of {gaps.rows:,} rows ({gaps.unusable_rows / gaps.rows:.1%}) have a missing "
                f"or infinite value: {self._blame(gaps)}. Fill them with --impute median, or --exclude those columns"
            )
        rows = counted(gaps.unusable_rows, "row")
        return [
            *skipped_notes(gaps.skipped),
            f"Label -1 for {rows} with a missing or infinite value: {self._blame(gaps)}.",
        ]

    def _blame(self, gaps: Gaps) -> str:
        columns = self.feature_names or names.numbered(self.n_features)
        worst = np.argsort(-gaps.by_column, kind="stable")[: np.count_nonzero(gaps.by_column)]
        return listed((f"{columns[column]} ({gaps.by_column[column]:,})" for column in worst), most=6)

    def _class_file(self, n_rows: int) -> ClassFile | None:
        if not n_rows:
            raise InputError(f"{self.name} has no rows")
        return ClassFile(self.truth_file, n_rows, n_rows == self.spec.rows) if self.truth_file else None

    def _fit_imputer(self, sample: Callable[[int], list[np.ndarray]], n_rows: int) -> Imputer:
        """From evenly spaced rows, so that pieces and a whole read agree."""
        self.imputer = self._fill if isinstance(self._fill, Imputer) else Imputer()
        if isinstance(self._fill, bool) and not self.is_sparse:
            cells = np.concatenate(sample(1 + n_rows * self.n_features // MEDIAN_CELLS), dtype=float)
            self.imputer = Imputer.fit(cells, self._fill and not np.isfinite(cells).all())
        return self.imputer


def open_source(spec: DataSpec, fill: Imputer | bool = False, keeps_ids: bool = False) -> Source:
    """In imputing, `fill` is a model's imputer, or else whether to take values from similar rows."""
    reader: Reader
    if spec.path:
        files = [file for file in storage.find(spec.path) if file.size]
        if not files:
            raise InputError(f"{spec.path} is empty")
        files = data_files(files, spec)
        with reading(files[0].uri):
            reader = open_reader(files, spec)
    elif spec.generate:
        from osdsc.io.formats.generators import GeneratedReader

        names.refuse_options(spec, "generated data")
        reader, files = GeneratedReader(spec.generate), [File("generated", 1, 0)]
    else:
        from osdsc.io.formats.datasets import open_dataset

        reader, files = open_dataset(spec), [File(str(spec.dataset), 1, 0)]
    if spec.truth and not reader.has_truth_column and not (storage.exists(spec.truth) or storage.walk(spec.truth)):
        raise InputError(f"--truth: {spec.truth!r} is neither a column nor a file")
    return Source(spec, reader, files, fill, keeps_ids)


def _counted(reader: Reader, spans: list[Span], run: Map) -> tuple[list[Span], list[int], Counter[str]]:
    """A span that cannot be read may end at a line break inside quotes, so it is tried again joined to the next."""
    counts = dict(zip(spans, run(partial(_try_count, reader), spans), strict=True))
    joined = spans[:1]
    for before, span in pairwise(spans):
        if counts[before] is None and span.uri == before.uri:
            joined[-1] = joined[-1]._replace(stop=span.stop)
        else:
            joined.append(span)
    if unread := [span for span in joined if counts.get(span) is None]:
        counts.update(zip(unread, run(partial(_count, reader), unread), strict=True))
    return joined, [counts[span][0] for span in joined], sum((counts[span][1] for span in joined), Counter[str]())


def _try_count(reader: Reader, span: Span) -> tuple[int, Counter[str]] | None:
    with suppress(InputError):
        return _count(reader, span)
    return None


def _count(reader: Reader, span: Span) -> tuple[int, Counter[str]]:
    with reading(span.uri):
        table = reader.read(span)
    return len(table), table.skipped


def _every(stride: int, table: Table) -> np.ndarray:
    return table.points[-table.first_row % stride :: stride]


def _sample_piece(stride: int, piece: Piece) -> np.ndarray:
    return _every(stride, piece.read())


def _without_codes(table: Table, missing: tuple[str, ...]) -> Table:
    """NaN for each of the codes that is a number. Those that are words were known to the parser."""
    if not missing:
        return table
    from osdsc.io.formats.values import to_number

    kind = np.result_type(table.points.dtype, np.float32)
    points: Any = table.points.astype(kind) if table.is_sparse else np.array(table.points, kind)
    cells = points.data if table.is_sparse else points
    codes = np.array([to_number(code, ".") for code in missing], float)
    with np.errstate(over="ignore"):  # A float32 column may have been widened.
        cells[np.isin(cells, [*codes, *codes.astype(np.float32)])] = np.nan
    return replace(table, points=points)


def _is_masked(truth: Any) -> bool:
    return hasattr(truth, "mask")  # Importing numpy.ma would slow every start.


def _with_truth(table: Table, truth_file: ClassFile | None) -> Table:
    truth = table.truth if truth_file is None else truth_file.classes_for(table)
    if truth is not None and truth.dtype.kind == "U" and (unknown := truth == UNKNOWN).any():
        truth = np.ma.masked_array(truth, unknown)
    return table.with_same_points(truth=truth)
