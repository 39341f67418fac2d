"""Files with a class for each row: true classes, or the labels of an earlier run."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from osdsc.errors import InputError
from osdsc.io import names, storage
from osdsc.io.formats.arrays import array_type, as_classes
from osdsc.io.formats.detect import find_format, for_format
from osdsc.io.formats.reader import Span, reading
from osdsc.io.formats.stored import StoredArray
from osdsc.io.spec import DataSpec
from osdsc.io.table import UNKNOWN, Table
from osdsc.runtime.wording import listed

if TYPE_CHECKING:
    import pyarrow as pa

    from osdsc.io.formats.delimited import DelimitedFile

PART = re.compile(r"\.?labels-\d{12}\.parquet(\..*\.tmp)?")
COMPLETE = "_SUCCESS"
ROW, CLUSTER = "row", "cluster"
CLASS_TITLES = (CLUSTER, "truth", "label", "labels", "class", "target", "y", "prediction")


class ClassFile(NamedTuple):
    """Matched to the data by id when both have one, and otherwise by order."""

    uri: str
    n_rows: int
    """Of the data."""
    is_subset: bool = False
    """The data is only the first rows of its input, so this file may be longer."""

    def classes_for(self, table: Table) -> np.ndarray:
        with reading(self.uri):
            contents, start, stop = self._open(table), table.first_row, table.first_row + len(table)
            if contents.form in ("npy", "npz"):
                self._check_length(contents.starts[-1])
                parts = (
                    _class_array(uri, contents.form).rows(first, last)
                    for uri, first, last in contents.spans(start, stop)
                )
                return np.concatenate([as_classes(part, self.uri) for part in parts])
            if contents.form == "parquet":
                # A task need not read every label when its own stretch has the right ids.
                if _lines_up(frame := contents.parquet_rows(start, stop), table):
                    by_order = frame.num_columns == 1 or table.ids is None
                    self._check_length(contents.starts[-1] if by_order else self.n_rows)
                    return self._classes(frame)
            elif contents.form not in ("csv", "xlsx"):
                raise InputError(f"{self.uri}: classes come in a .npy, Parquet, CSV or plain text file")
            return self._match(contents, table)

    def has_in_place(self, table: Table) -> bool:
        """Whether the classes of this piece can be had without reading all the others."""
        with reading(self.uri):
            contents = self._open(table)
            if contents.form != "parquet":
                return contents.form in ("npy", "npz")
            return _lines_up(contents.parquet_rows(table.first_row, table.first_row + len(table)), table)

    def _open(self, table: Table) -> _Contents:
        opener = _Contents if len(table) == self.n_rows else _remembered_contents
        return opener(self, tuple(storage.find(self.uri)), _Naming(table.id_name, table.ids is not None))

    def _check_length(self, length: int) -> None:
        if length < self.n_rows or (length > self.n_rows and not self.is_subset):
            raise InputError(f"{self.uri} has {length:,} rows, but the data has {self.n_rows:,}")

    def _classes(self, frame: pa.Table) -> np.ndarray:
        from osdsc.io.formats.columns import to_classes

        return to_classes(frame.columns[-1], self.uri)

    def _in_row_order(self, frame: pa.Table) -> pa.Table:
        """Sorting by anything but row numbers, from 0 or 1, would shuffle the classes."""
        keys = frame[0].cast("int64").to_numpy()
        order = np.argsort(keys)
        if keys.min() in (0, 1) and (np.diff(keys[order]) == 1).all():
            return frame.take(order)
        if names.folded(frame.column_names[0]) == ROW:
            raise InputError(f"{self.uri}: column {ROW!r} skips or repeats a row number")
        return frame

    def _match(self, contents: _Contents, table: Table) -> np.ndarray:
        import pyarrow as pa
        import pyarrow.compute as pc

        frame = contents.frame
        if frame.num_columns == 1 or table.ids is None:
            self._check_length(frame.num_rows)
            return self._classes(contents.in_row_order.slice(table.first_row, len(table)))
        if _lines_up(own := frame.slice(table.first_row, len(table)), table):
            return self._classes(own)
        keys, ids = contents.keys, table.ids.cast(pa.string())
        own = pc.indices_nonzero(pc.is_in(keys, ids.combine_chunks()))  # Hashing the few ids is quicker than the keys.
        places = pc.index_in(ids, keys.take(own))
        if places.null_count == self.n_rows:
            raise InputError(f"{self.uri} has none of the data's ids, such as {ids[0]}; its first is {keys[0]}")
        return np.append(contents.classes[own.to_numpy()], UNKNOWN)[places.fill_null(-1).to_numpy()]


class _Naming(NamedTuple):
    """What the data calls its rows."""

    id_name: str
    has_ids: bool

    @property
    def key(self) -> str:
        return self.id_name if self.has_ids else ROW


class _Contents:
    """What takes a look at all of the files, and is the same for every piece of the data."""

    def __init__(self, owner: ClassFile, files: tuple[storage.File, ...], naming: _Naming) -> None:
        self._owner, self._uris, self._naming = owner, [file.uri for file in files], naming
        self.form = find_format(self._uris[0], DataSpec(path=owner.uri))

    @cached_property
    def starts(self) -> list[int]:
        """The first row of each file, and then the number of rows."""

        def length(uri: str) -> int:
            if self.form != "parquet":
                return (_class_array(uri, self.form).header().shape or (0,))[0]
            from osdsc.io.formats.parquet import open_parquet

            with open_parquet(uri) as file:
                return file.starts[-1]

        return list(accumulate(map(length, self._uris), initial=0))

    def spans(self, start: int, stop: int) -> list[tuple[str, int, int]]:
        """The files that hold some of these rows, with the rows as each counts them. Past the end, the last file."""
        first = min(bisect_right(self.starts, start), len(self._uris)) - 1
        places = range(first, min(max(bisect_left(self.starts, stop), first + 1), len(self._uris)))
        return [(self._uris[place], max(start - self.starts[place], 0), stop - self.starts[place]) for place in places]

    def parquet_rows(self, start: int, stop: int) -> pa.Table:
        """Of the key and the classes."""
        import pyarrow as pa

        from osdsc.io.formats.parquet import open_parquet

        folder = self._uris[0].rpartition("/")[0]
        if PART.fullmatch(Path(self._uris[0]).name) and not storage.exists(storage.join(folder or ".", COMPLETE)):
            raise InputError(f"{folder} holds the labels of a run that did not finish")
        batches: list[pa.RecordBatch] = []
        for uri, first, last in self.spans(start, stop):
            with open_parquet(uri) as file:
                wanted = _choose(file.schema.names, self._naming, uri)
                schema = pa.schema([file.schema.field(title) for title in wanted])
                batches += file.batches(first, last, wanted, 1 << 16)
        return pa.Table.from_batches(batches, schema)

    @cached_property
    def frame(self) -> pa.Table:
        if self.form == "parquet":
            return self.parquet_rows(0, self.starts[-1])
        return _read_text(self._uris, self.form, self._naming, self._owner.n_rows)

    @cached_property
    def in_row_order(self) -> pa.Table:
        return self._owner._in_row_order(self.frame) if self.frame.num_columns > 1 else self.frame

    @cached_property
    def classes(self) -> np.ndarray:
        return self._owner._classes(self.frame)

    @cached_property
    def keys(self) -> pa.Array:
        import pyarrow as pa

        keys = self.frame[0].cast(pa.string()).combine_chunks()
        if len(keys.unique()) < len(keys):
            uri = self._owner.uri
            raise InputError(f"{uri} repeats an id and is not in the data's order, so its rows cannot be matched")
        return keys


# A Spark worker reads many pieces, each with a truth file and perhaps a label file. A changed file has another key.
_remembered_contents = lru_cache(2)(_Contents)


def _class_array(uri: str, form: str) -> StoredArray:
    if not (arrays := array_type(form)(uri).members()):
        return StoredArray(uri)
    candidates = [name for name in arrays if name in CLASS_TITLES] or arrays
    if len(candidates) != 1:
        raise InputError(f"{uri} holds the arrays {listed(arrays)}: save the classes alone, as .npy")
    return array_type(form)(uri, candidates[0])


def _choose(titles: list[str], naming: _Naming, uri: str, has_header: bool = True) -> list[str]:
    """The column to match rows by, if there is one, and then the column of classes."""
    if not has_header and len(titles) <= 2:
        return titles
    key = names.locate(naming.key, titles) if len(titles) > 1 else None
    rest = [title for place, title in enumerate(titles) if place != key]
    known = [rest[place] for word in CLASS_TITLES if (place := names.locate(word, rest)) is not None]
    if not known and len(titles) > 2:
        raise InputError(f"{uri} has the columns {listed(titles)}: call the one with the classes 'label'")
    classes = known[0] if known else rest[-1]
    if key is None and naming.has_ids and titles[0] not in (classes, ROW, "column1", "__index_level_0__"):
        key = 0
    return [classes] if key is None else [titles[key], classes]


def _lines_up(frame: pa.Table, table: Table) -> bool:
    if frame.num_columns == 1:
        return True
    import pyarrow as pa

    keys = pa.chunked_array([table.row_numbers]) if table.ids is None else table.ids
    return bool(frame[0].cast(pa.string()).equals(keys.cast(pa.string())))


def _key_first(file: DelimitedFile, naming: _Naming) -> list[str]:
    """Of two columns whose names say nothing, the classes are the one that repeats."""
    titles = [column.name for column in file.columns]
    known = (*CLASS_TITLES, naming.key)
    if len(titles) != 2 or any(names.locate(word, titles) is not None for word in known):
        return titles
    repeats = [len(set(cells)) < len(cells) for cells in file.sample[:2]]
    if all(repeats) and (file.layout.titles[0] or not file.layout.has_header):
        raise InputError(f"{file.uri}: either of its two columns could hold the classes: call that one 'label'")
    return titles[::-1] if repeats == [True, False] else titles


def _read_text(files: list[str], form: str, naming: _Naming, n_rows: int) -> pa.Table:
    import pyarrow as pa

    from osdsc.io.formats.delimited import DelimitedFile
    from osdsc.io.formats.layout import SPACE
    from osdsc.io.formats.values import is_number

    batches = []
    for uri in files:
        known = {*CLASS_TITLES, ROW, naming.id_name} - {"y"}  # The classes may be y and n.
        spec = for_format(DataSpec(path=uri), form)
        file, other = DelimitedFile(uri, spec, known, numbered_header=False), dict[str, object]()
        if file.layout.delimiter == SPACE and len(set(file.sample[0])) < len(file.sample[0]):
            file = DelimitedFile(uri, spec.model_copy(update={"delimiter": "tab"}), known, numbered_header=False)
        if file.sample[0][:1] == [""] and len(file.columns) == 2:  # pandas heads a series with ",0".
            other = {"header": True, "skip_rows": 0}
        elif len(file.columns) == 1 and file.layout.titles[0] in file.sample[0]:  # A class called "target".
            other = {"header": False, "delimiter": "tab"}
        file = DelimitedFile(uri, spec.model_copy(update=other), known) if other else file
        wanted = _choose(_key_first(file, naming), naming, uri, file.layout.has_header)
        types = dict.fromkeys(wanted, pa.string())
        batches += [batch for batch, _ in file.batches(Span(uri), types, lambda batch: batch)]
    frame = pa.Table.from_batches(batches)
    if not frame.num_rows:
        raise InputError(f"{uri} has no rows")
    if not file.layout.has_header and frame.num_rows > n_rows:
        first, rest = frame.columns[-1][0].as_py(), frame.columns[-1][1:].unique().to_pylist()
        # A header over words looks like one more of them. That of pandas is 0.
        if first not in rest and (not is_number(first) or (first == "0" and not any(map(is_number, rest)))):
            frame = frame.slice(1)
    if frame.num_columns > 1 and not naming.has_ids and not file.layout.has_header:
        numbers = frame[0].to_pylist()
        return frame if all(map(str.isdecimal, numbers)) else frame.select([1])
    return frame
