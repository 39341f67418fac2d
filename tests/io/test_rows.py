"""Every line of a text file is a row, or is counted with its reason, and label i belongs to row i."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.io.formats import lines
from tests.io.support import notes, read

POINTS = np.random.default_rng(0).normal(size=(60, 12)).round(4)
ODD_WORDS = [
    "#",
    '"the',
    'said"',
    '"',
    '"so"',
    "%",
    "//",
    ",",
    ";",
    "NA",
    "total",
    "it's",
    "a\u00a0b",
    "2008",
    "{",
    "\\",
]
ODD_TEXT = [
    *ODD_WORDS,
    "two words",
    "a,b;c|d",
    'say "hi", ok',
    "# no comment",
    "line\nbreak",
    "one\n\ngap",
    "Zoë",
    "#1",
]


def random_table(rng):
    """The text of a table in a random style, the options that name its ids, its numbers and its ids."""
    n_rows, n_columns = rng.integers(12, 70), rng.choice([1, 1, 2, 3, 5, 9])
    delimiter, newline = rng.choice([",", ";", "\t", "|", " "]), rng.choice(["\n", "\r\n"])
    points = (rng.normal(size=(n_rows, n_columns)) * 10.0 ** rng.integers(0, 3)).round(4)
    points[rng.random(points.shape) < rng.choice([0, 0.03])] = np.nan
    points[-1] = 0.125  # Bare separators below a table are no row.
    gap = rng.choice(["NA", "#N/A", "?"] + [""] * 3 * (delimiter != " "))
    comma = "," if delimiter in ";\t" and n_columns > 1 and rng.random() < 0.4 else "."
    rows = [[gap if np.isnan(value) else f"{value:.4f}".replace(".", comma) for value in row] for row in points]
    titles, ids = [f"x{place}" for place in range(n_columns)], None
    style = rng.choice(["names", "none", "numbered", "wavelengths"])
    if style in ("numbered", "wavelengths") and n_columns > 1:
        titles = [
            place if style == "numbered" else f"{400.5 + 10 * place}".replace(".", comma) for place in range(n_columns)
        ]
    is_bare = delimiter == " " and style == "none"
    if rng.random() < 0.6:
        ids = [f"w{row}" for row in range(n_rows)]
        for row in rng.choice(n_rows - 1, 3, replace=False):
            ids[row] = str(rng.choice(ODD_WORDS if delimiter == " " else ODD_TEXT))
        rows, titles = [[name, *row] for name, row in zip(ids, rows, strict=True)], ["name", *titles]
    written = []
    for row in [titles] * (style != "none") + rows:
        csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator="\r\n").writerow(row)
        written.append(" ".join(row) if is_bare or row == [""] else line.getvalue()[:-2])
    for extra in ["", "# a remark"] * (len(titles) > 1):
        if rng.random() < 0.3:
            written.insert(rng.integers(2, len(written)), extra)
    above = ["Survey"] * (rng.random() < 0.2 and len(titles) > 1)
    return (
        newline.join([*above, *written]) + str(newline) * int(rng.integers(0, 3)),
        {"id": "name" if style == "numbered" else 1} if ids else {},
        points,
        ids,
    )


def test_a_random_table_is_read_back_or_refused(save, monkeypatch):
    monkeypatch.setattr("osdsc.io.source.MOST_UNUSABLE", 1)
    refusals = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        text, options, points, ids = random_table(rng)
        monkeypatch.setattr(lines, "CHUNK_BYTES", rng.choice([200, 1 << 21]))
        try:
            table = read(save(text, "a.txt"), int(rng.integers(200, 900)), **options)
        except InputError as refusal:
            refusals.append(f"{seed}: {refusal}")
            continue
        np.testing.assert_array_equal(table.points, points, f"seed {seed}")
        assert ids is None or table.ids.to_pylist() == ids, seed
        assert len(table) + table.skipped.total() == len(text.encode().splitlines()), seed
    assert [refusal for refusal in refusals if "--header or --no-header" not in refusal] == []
    assert len(refusals) < 75


@pytest.mark.parametrize("size_line", ["", "60 12\n"])
@pytest.mark.parametrize("first", ["the", "#", '"the', "{"])
def test_word_vectors(save, size_line, first):
    words = [first, *ODD_WORDS, ". . .", *(f"w{row}" for row in range(42))]
    text = "".join(f"{word} {' '.join(map(str, row))} \n" for word, row in zip(words, POINTS, strict=True))
    table = read(save(size_line + text, "words.vec"), 900, id=1)
    np.testing.assert_array_equal(table.points, POINTS)
    assert table.ids.to_pylist() == words


@pytest.mark.parametrize("header", ["", "x\n"])
@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("gap", ["", " ", '""', "#N/A"])
def test_a_gap_in_one_column_keeps_its_place(save, header, row, gap):
    cells = [gap if place == row else str(value) for place, value in enumerate(POINTS[:, 0])]
    table = read(save(header + "\n".join(cells) + "\n"))
    assert (len(table), np.flatnonzero(~table.usable).tolist()) == (60, [row])


def test_a_gap_in_a_file_of_classes_keeps_its_place(save):
    truth = save("a\n\nb\na\n", "truth.txt")
    assert read(save("x\n1\n2\n3\n4\n"), truth=str(truth)).truth.tolist() == ["a", None, "b", "a"]


@pytest.mark.parametrize(
    "titles", [["400.5", "410.5"], ["0.5", "1.0", "1.5"], ["4000.1234", "3000.4321"], ["0"], ["1", "2", "3"]]
)
def test_a_header_of_numbers_is_never_a_row(save, titles):
    path = save(pd.DataFrame(POINTS[:, : len(titles)], columns=titles).to_csv(index=False))
    with pytest.raises(InputError, match="--header or --no-header"):
        read(path)
    assert (len(read(path, header=True)), len(read(path, header=False))) == (60, 61)


def test_fractions_above_whole_numbers_may_be_a_header(save):
    with pytest.raises(InputError, match="--header or --no-header"):
        read(save("400.5,410.5\n" + "".join(f"{row * 37 % 900},{row * 91 % 900}\n" for row in range(40))))


def test_words_that_look_like_comments_or_totals_are_rows(save):
    assert len(read(save("a\t1.5\nb\t2.5\ntotal\t0.5\n"))) == 3
    assert read(save("#x #y\n#y z\nz #x\n"), graph=True).ids.to_pylist() == ["#x", "#y", "z"]


def test_the_summary_counts_lines_that_are_no_rows(save):
    table = read(save('Survey\n\nname,x,y\na,1,2\n\n# later\n"b\nc",3,4\n,,\nd,5,6\nTotal,9,12\n'))
    assert table.points.tolist() == [[1, 2], [3, 4], [5, 6]]
    counts = "2 above the table, 2 blank, 1 inside quotes, 1 of column names, 1 of comment, 1 of totals (Total)."
    assert counts in notes(table)
    assert "no rows: 1 blank" in notes(read(save('{"x": 1}\n\n{"x": 2}\n', "a.jsonl")))
    assert "no rows: 1 blank" in notes(read(save("1 1:2\n\n0 2:1\n", "a.svm")))
    assert "no rows: 1 of comment" in notes(read(save("1 2\n# 3\n2 3\n", "a.edges"), graph=True))


def test_quotes_that_would_swallow_rows(save):
    words = [{8: '"the', 50: 'said"'}.get(row, f"w{row}") for row in range(60)]
    path = save("word\tx\n" + "".join(f"{word}\t{x}\n" for word, x in zip(words, POINTS[:, 0], strict=True)))
    with pytest.raises(InputError, match=r"line 10: .* 43 lines .*--no-quotes"):
        read(path)
    assert read(path, id="word", quotes=False).ids.to_pylist() == words


def test_doubled_tabs(save):
    rows = ["\t".join(map(str, row)) for row in POINTS]
    for row in (0, 7, 59):
        rows[row] = rows[row].replace("\t", "\t\t", 2)
    np.testing.assert_array_equal(read(save("\n".join(rows), "a.txt")).points, POINTS)


@pytest.mark.parametrize("text", ['say "hi", ok', '5"', '"a"', 'a ", b', 'back\\slash "x"'])
def test_quotes_as_spark_escapes_them(save, text):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    table = read(save("name,x,y\n" + f'"{quoted}",1.5,2\n"C:\\",3.5,4\nplain,5.5,6\n' * 9), id="name")
    assert table.ids.to_pylist() == [text, "C:\\", "plain"] * 9


def test_escaped_quotes_in_a_field_of_two_lines(save):
    table = read(save("x,name\n" + '1.5,"say \\"hi\\",\nthen go"\n' * 9), id="name")
    assert table.ids.to_pylist() == ['say "hi",\nthen go'] * 9


@pytest.fixture
def delta(tmp_path, save):
    for name, value in (("a", 1.5), ("b", 2.5), ("c c", 3.5), ("uncommitted", 4.5)):
        pd.DataFrame({"x": [value]}).to_parquet(save(b"", f"t/day=1/{name}.parquet"))

    def commit(version, *actions):
        save("".join(json.dumps(action) + "\n" for action in actions), f"t/_delta_log/{version:020}.json")

    return commit


def test_a_delta_table_has_only_its_present_files(delta, tmp_path):
    delta(0, {"add": {"path": "day=1/a.parquet"}}, {"add": {"path": "day=1/b.parquet"}})
    delta(1, {"remove": {"path": "day=1/a.parquet"}}, {"add": {"path": "day=1/c%20c.parquet"}})
    for path in ("t", "t/day=1", "t/*/*.parquet"):
        assert read(tmp_path / path).points.tolist() == [[2.5], [3.5]]
    (tmp_path / f"t/_delta_log/{0:020}.json").unlink()
    with pytest.raises(InputError, match="log cannot be followed"):
        storage.find(str(tmp_path / "t"))
    checkpoint = pa.table({"add": [{"path": "day=1/b.parquet"}, None], "metaData": [None, {"id": "t"}]})
    checkpoint.to_pandas().to_parquet(tmp_path / f"t/_delta_log/{0:020}.checkpoint.parquet")
    assert read(tmp_path / "t").points.tolist() == [[2.5], [3.5]]
    delta(2, {"add": {"path": "day=1/b.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="marked as deleted"):
        read(tmp_path / "t")
