import bz2
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osdsc.errors import InputError
from osdsc.features.imputation import Imputer
from osdsc.io import DataSpec, open_source
from osdsc.io.formats import lines
from tests.io.support import notes, read

POINTS = (np.random.default_rng(0).normal(size=(40, 3)) * [1, 2000, 30]).round(2)
IDS = [f"{row:03}" for row in range(40)]
KINDS = ["ant", "bee"] * 20
FRAME = pd.DataFrame({"id": IDS, "x": POINTS[:, 0], "body_mass": POINTS[:, 1], "z": POINTS[:, 2], "kind": KINDS})
CLEAN = FRAME.to_csv(index=False)
BARE = pd.DataFrame(POINTS).to_csv(index=False, header=False)


def with_line(text, place, line):
    rows = text.splitlines()
    return "\n".join([*rows[:place], line, *rows[place:]]) + "\n"


def with_cell(row, column, value):
    frame = FRAME.astype(object)
    frame.loc[row, column] = value
    return frame.to_csv(index=False)


def written(form, **options):
    return FRAME.to_csv(index=False, float_format=form, **options)


def resaved(text):
    return {
        "clean": text,
        "semicolons": text.replace(",", ";"),
        "decimal commas": text.replace(",", ";").replace(".", ","),
        "decimal commas and tabs": text.replace(",", "\t").replace(".", ","),
        "decimal commas and spaces": text.replace(",", " ").replace(".", ","),
        "tabs": text.replace(",", "\t"),
        "bars": text.replace(",", "|"),
        "runs of spaces": "  " + text.replace(",", "   ").replace("\n", " \n  "),
        "space after separator": text.replace(",", ", "),
        "byte-order mark": "\ufeff" + text,
        "crlf": text.replace("\n", "\r\n"),
        "cr": text.replace("\n", "\r"),
        "no final newline": text.rstrip(),
        "title": "Field survey 2024\n\n" + text,
        "padded title": f"Field survey{',' * text.splitlines()[0].count(',')}\n,,\n" + text,
        "comments": "# Made by a script, on Monday\n" + with_line(text, 9, "# second day"),
        "sep line": "sep=;\n" + text.replace(",", ";"),
        "empty rows": with_line(with_line(text, 9, ""), 20, "  ") + "\n\n,,\n,,\n",
        "trailing separator": text.replace("\n", ",\n"),
        "typographic minus": text.replace("-", "\u2212"),
    }


TABLES = resaved(CLEAN) | {
    "names in other case": CLEAN.replace("id,x,body_mass,z,kind", "ID,X,Body Mass ,Z,Kind"),
    "export details": "Exported,2024-05-01\nRows,40\n" + CLEAN,
    "group names": ",Measures,,,\n" + CLEAN,
    "bare separators between rows": with_line(CLEAN, 9, ",,,,"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("kind,", "kind"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": written("{:,.2f}".format),
    "thousands points": written(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")), sep=";"),
    "currency": written("${:.2f}".format),
    "units": written("{:.2f} kg".format),
    "accounting": written(lambda x: f"({-x})" if x < 0 else x),
    "pandas index": FRAME.set_index(FRAME.index[::-1] * 3).to_csv(),
    "pandas float index": FRAME.set_index(FRAME.index / 4).to_csv(),
    "pandas double index": FRAME.set_index([FRAME.index // 4, FRAME.index % 4]).to_csv(),
    "index saved again": FRAME.assign(**{"Unnamed: 0.1": FRAME.index % 7}).to_csv(),
    "ids as floats and hashes": FRAME.assign(user_id=FRAME.index * 7.0, hashId=5 - FRAME.index).to_csv(index=False),
    "r row names": FRAME.to_csv(index_label=False, sep=" ", quoting=2),
    "totals": CLEAN + "Total,1,2,3,\n",
    "line breaks in text": FRAME.assign(remark='said "no",\nthen left').to_csv(index=False),
    "text that ends in a line break": FRAME.assign(remark="the end\n").to_csv(index=False),
    "semicolons in text": FRAME.assign(tags="a;b").to_csv(index=False),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_alike_however_it_was_saved(save, form):
    table = read(save(TABLES[form]), id="id", truth="kind")
    np.testing.assert_array_equal(table.points, POINTS)
    assert (table.ids.to_pylist(), table.truth.tolist()) == (IDS, KINDS)


@pytest.mark.parametrize("form", TABLES)
def test_the_header_is_found_without_any_column_being_named(save, form):
    table = read(save(TABLES[form]))
    np.testing.assert_array_equal(table.points, POINTS)
    assert table.feature_names[0].lower() == "x"


def savetxt(**options):
    np.savetxt(text := io.StringIO(), POINTS, **options)
    return text.getvalue()


NUMBERS = resaved(BARE) | {
    "pandas numbered header": pd.DataFrame(POINTS).to_csv(index=False),
    "pandas header and index": pd.DataFrame(POINTS).to_csv(),
    "pandas index alone": pd.DataFrame(POINTS).to_csv(header=False),
    "years as names": "2019,2020,2021\n" + BARE,
    "wavelengths and index": pd.DataFrame(POINTS, columns=[400, 410, 420]).to_csv(),
    "numpy": savetxt(),
    "numpy header": savetxt(header="a b c"),
    "numpy comma header": savetxt(header="a,b,c", delimiter=","),
    "vectors as text": pd.DataFrame({"embedding": POINTS.tolist()}).to_csv(index=False),
}


@pytest.mark.parametrize("form", NUMBERS)
def test_bare_numbers_lose_and_gain_no_row(save, form):
    np.testing.assert_array_equal(read(save(NUMBERS[form], "points.data")).points, POINTS)


@pytest.mark.parametrize(("name", "pack"), [("a.csv.gz", gzip.compress), ("A.TSV.BZ2", bz2.compress)])
def test_compressed_files(save, name, pack):
    np.testing.assert_array_equal(read(save(pack(CLEAN.encode()), name)).points, POINTS)
    with pytest.raises(InputError, match=name):
        read(save(pack(CLEAN.encode())[:-20], name))


def test_notes_say_what_was_used_and_why_not(save):
    table = read(save(FRAME.assign(city="Oslo", blank="").to_csv()), truth="kind", exclude="Z")
    assert table.notes == (
        "Features: x, body_mass.",
        "Left out: column1 (row numbers); id (identifiers); z (excluded); kind (truth); city (text); blank (empty).",
    )


def test_id_and_truth_are_never_features(save):
    text = FRAME.assign(kind=[0, 1] * 20).to_csv(index=False)
    assert read(save(text), id="id", truth="kind", columns="kind,z,id,x").feature_names == ("z", "x")


def test_columns_by_position(save):
    table = read(save(FRAME.to_csv(index=False, header=False)), id=1, truth=-1, exclude=[2])
    np.testing.assert_array_equal(table.points, POINTS[:, 1:])
    assert table.truth.tolist() == KINDS


def test_true_and_false_are_numbers(save):
    table = read(save(FRAME.assign(flag=[True, False] * 20).to_csv(index=False)))
    assert table.points[:, 3].tolist() == [1, 0] * 20


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (with_cell(0, "x", "tall"), {}, "line 2: column 'x' has 'tall'"),
        (with_line(with_cell(30, "z", "#DIV/0!"), 5, ""), {}, "line 33: column 'z' has '#DIV/0!'"),
        (with_cell(30, "z", "1,5"), {}, "line 32: .*--decimal"),
        ("#REF!,1.5,2\n" + BARE, {}, "line 1: column 'column1' has '#REF!'"),
        ("1.5,2.5\n" + BARE, {}, "line 1: 2 fields where the table has 3"),
        (with_line(CLEAN, 1, ",m,kg,s,"), {}, "line 2: column 'x' has 'm'"),
        (with_line(CLEAN, 12, "041,1,2,3,ant,5"), {}, "line 13: 6 fields"),
        (CLEAN[:-12], {}, "line 41: 3 fields"),
        ("x,y\n" + "1,5,2,5\n" * 9, {}, "line 1: 2 fields where the table has 4"),
        ("a;b\n" + "1,234;5,678\n" * 9, {}, "line 2: .*--decimal"),
        ("0,1\n" + "5,7\n" * 9, {}, "--header or --no-header"),
        ("0,1,2\n" + "5,-7,3\n" * 9, {}, "--header or --no-header"),
        ("400,410,420\n" + BARE, {}, "--header or --no-header"),
        ("a;b\n" + "1.234;5\n" * 9, {}, "'1.234'.*--decimal"),
        ("a\tb\n" + "1.234\t5\n980\t6\n" * 9, {}, "'1.234'.*--decimal"),
        (with_line(CLEAN, 30, '041,1,2,3,"ant'), {}, "line 31: .* not closed"),
        (with_line(with_line(CLEAN, 30, '"041,1,2,3,ant'), 35, '"042,1,2,3,ant'), {}, "line 31: .* not closed"),
        (CLEAN, {"truth": "kinds"}, "did you mean 'kind'"),
        (CLEAN, {"truth": "x"}, "measurements"),
        (FRAME.assign(kind=[f"n{name}" for name in IDS]).to_csv(), {"columns": "kind"}, "hardly repeats"),
        (CLEAN, {"exclude": "x,body_mass,z"}, "no numeric column"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (with_cell(3, "id", "café").encode("cp1252"), {"id": "id"}, "line 5: .*--encoding"),
        ("a,b,c\n", {}, "no rows"),
        ("a,b,c\n", {"id": "a"}, "no rows"),
        ("\n\n", {}, "no rows"),
        ("", {}, "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faults_name_their_cause(save, text, options, message):
    with pytest.raises(InputError, match=message):
        read(save(text), **options)


@pytest.mark.parametrize(
    ("text", "options", "points"),
    [
        ("a;b\n1,234;5,678\n", {"decimal": ","}, [[1.234, 5.678]]),
        ("a;b\n1,234;5,678\n", {"decimal": "."}, [[1234, 5678]]),
        ("0,1\n5,7\n", {"header": True}, [[5, 7]]),
        ("0,1\n5,7\n", {"header": False}, [[0, 1], [5, 7]]),
        ("400.5,410.5\n5,7\n", {"header": True}, [[5, 7]]),
        ("9,9\na,b\n5,7\n", {"skip_rows": 1}, [[5, 7]]),
        ("a:b\n5:7\n", {"delimiter": ":"}, [[5, 7]]),
        ("a\tb\r\n5\t7\r\n".encode("utf-16"), {"encoding": "utf-16"}, [[5, 7]]),
        ("a,town\n€5,Malmö\n".encode("cp1252"), {"encoding": "cp1252"}, [[5]]),
        ("1, 2, 3.5\n4, 5, 6.5\n", {}, [[1, 2, 3.5], [4, 5, 6.5]]),
        ("size\n1,5\n2,25\n3,05\n", {}, [[1.5], [2.25], [3.05]]),
        ("Survey\n1,5\n4,2\n3,7\n3,8\n", {}, [[1, 5], [4, 2], [3, 7], [3, 8]]),
        ("name,a\n#,5\n  \nb,7\n", {}, [[5], [7]]),
        ('e\n"[1.5 2.5\n 3.5]"\n"[4.5 5.5\n 6.5]"\n', {}, [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]),
        ("colour,a,b\n#ff8800,5,1\n#0088ff,7,2\n#88ff00,9,4\n", {}, [[5, 1], [7, 2], [9, 4]]),
        ("a,a\n5,7\n", {}, [[5, 7]]),
        ("size\n5\n7\n", {}, [[5], [7]]),
        ("1,2\n3,4\n5,6\n", {"rows": 2}, [[1, 2], [3, 4]]),
    ],
)
def test_small_and_ambiguous_files(save, text, options, points):
    assert read(save(text), **options).points.tolist() == points


def test_wide_chunks_are_parsed_few_at_a_time():
    chunks = iter([lines.Chunk("a.csv", None, offset, b"1\n", False) for offset in range(5)])
    offsets = lines.parse_chunks(lambda chunk: chunk.offset, chunks, lines.COLUMNS_AT_ONCE // 2)
    assert (next(offsets), next(chunks).offset) == (0, 2)


def test_ids_come_back_as_written(save):
    ids = ["007", "9223372036854775807", "Zoë", "NA", "1e3", "=1+1", 'a,"b"', "#1", *IDS[8:]]
    assert read(save(FRAME.assign(id=ids).to_csv(index=False)), id="id").ids.to_pylist() == ids


@pytest.mark.parametrize("gap", ["", "NA", "NaN", "?", "inf", "-Infinity", " n/a"])
def test_a_gap_keeps_its_row(save, gap):
    table = read(save(with_cell(7, "z", gap)), id="id")
    assert np.flatnonzero(~table.usable).tolist() == [7]
    assert "Label -1 for 1 row with a missing or infinite value: z (1)" in notes(table)
    assert table.all_labels(np.arange(39)).tolist() == [*range(7), -1, *range(7, 39)]


def test_a_row_of_missing_numbers_keeps_its_place(save):
    assert np.flatnonzero(~read(save(with_line(BARE, 7, ",,"))).usable).tolist() == [7]


def test_bare_separators_at_the_end_are_not_skipped_in_silence(save):
    assert "no rows: 1 blank" in notes(read(save(BARE + ",,\n")))


def test_many_gaps_stop_the_run_unless_imputed(save):
    path = save(with_cell([1, 2, 30], "z", ""))
    with pytest.raises(InputError, match=r"3 of 40 rows .* z \(3\).*--impute median"):
        read(path)
    table = read(path, impute="median")
    assert table.points[[1, 2, 30], 2].tolist() == [np.median(np.delete(POINTS[:, 2], [1, 2, 30]))] * 3
    assert "Filled missing values in 3 rows" in notes(table)
    given_fill = open_source(DataSpec(path=str(path), impute="median"), Imputer(np.array([0, 0, 9.0])))
    assert given_fill.read().points[1, 2] == 9


def test_a_missing_class_is_masked(save):
    table = read(save(with_cell(3, "kind", "")), id="id", truth="kind")
    assert table.truth.mask.nonzero()[0].tolist() == [3]
    assert "1 row of unknown class, starting with 003" in notes(table)


def test_what_first_appears_below_the_head(save, monkeypatch):
    monkeypatch.setattr(lines, "HEAD_BYTES", 256)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1000)
    frame = pd.concat([FRAME] * 100, ignore_index=True)
    frame.loc[:150, "z"] = np.nan
    frame.loc[3000:, "kind"] = "two\nlines"
    frame.loc[2000:3000:3, "kind"] = "looks like\n041,1,2,3,a row"
    table = read(save(frame.to_csv(index=False)), piece_bytes=3000, truth="kind", quotes=True)
    np.testing.assert_array_equal(table.points, frame[["x", "body_mass", "z"]])
    with pytest.raises(InputError, match=r"line 2002: .* could each be a row: give --quotes"):
        read(save(frame.to_csv(index=False)))
    frame = frame.astype(object).replace("looks like\n041,1,2,3,a row", "also two\nlines")
    frame.loc[2500, "x"] = "tall"
    with pytest.raises(InputError, match="line 2669: column 'x'"):
        open_source(DataSpec(path=str(save(frame.to_csv(index=False))))).read()
    source = open_source(DataSpec(path=str(save(frame.to_csv(index=False)))))
    with pytest.raises(InputError, match="column 'x' has 'tall'"):
        source.pieces(3000)
    monkeypatch.setattr(lines, "MOST_BYTES_RECOUNTED", 5000)
    with pytest.raises(InputError, match=r"line \d+ after byte [\d,]+: column 'x'"):
        source.read()


def test_a_folder_is_read_in_natural_order_and_by_column_name(save, tmp_path):
    save(FRAME[:10].to_csv(index=False), "parts/part-2.csv")
    save(FRAME[10:].iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False, sep=";"), "parts/part-10.csv")
    save(FRAME[:0].to_csv(index=False), "parts/part-11.csv")
    for clutter in ("_SUCCESS", ".part-2.csv.crc", "README.md", "_temporary/part-0.csv"):
        save("ignore me", f"parts/{clutter}")
    for path in (tmp_path / "parts", tmp_path / "p*" / "part-*.csv"):
        np.testing.assert_array_equal(read(path, id="id").points, POINTS)
    save(FRAME.drop(columns="z").to_csv(index=False), "parts/part-12.csv")
    with pytest.raises(InputError, match=r"part-12\.csv: there is no column 'z'"):
        read(tmp_path / "parts")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(4, 30), st.integers(2, 6)),
    dialect=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (" ", "."), (",", ",")]),
    header=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n"]),
    piece_bytes=st.integers(20, 400),
)
def test_whatever_pandas_writes_reads_back(tmp_path_factory, shape, dialect, header, newline, piece_bytes):
    points, path = np.random.default_rng(shape).normal(size=shape), tmp_path_factory.mktemp("any") / "data.txt"
    options = {"sep": dialect[0], "decimal": dialect[1], "header": header, "lineterminator": newline}
    pd.DataFrame(points).to_csv(path, index=False, **options)
    np.testing.assert_array_equal(read(path, piece_bytes).points, points)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("chunk_bytes", [1, 70, 500])
def test_chunk_ends_lose_and_repeat_no_row(save, monkeypatch, encoding, chunk_bytes):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    text = ("Relevé à Zürich\n" + CLEAN.replace("ant", '5" ant', 1)).replace("\n", "\r\n")
    table = read(save(text.encode(encoding)), piece_bytes=400, id="id", encoding=encoding)
    np.testing.assert_array_equal(table.points, POINTS)
