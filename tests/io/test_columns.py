"""Values are never changed, the column that matters is never left out, and an id is never a feature."""

import base64
import json

import numpy as np
import pandas as pd
import pytest

from osdsc.errors import InputError
from osdsc.features.columns import category_code
from osdsc.io import DataSpec, open_source
from osdsc.io.formats import lines
from tests.io.support import notes, read

rng = np.random.default_rng(0)
VECTORS = rng.normal(size=(40, 32)).round(5)
TOKENS = rng.integers(20, 400, 40)


@pytest.fixture
def write(tmp_path):
    def write(frame, suffix="csv"):
        path, frame = tmp_path / f"a.{suffix}", pd.DataFrame(frame)
        if suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)
        return path

    return write


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2k", "9.4k", "850"],
        ["850", "900", "1.2k"],
        ["1.2k", "3.4M"],
        ["$1.2M", "$3.4M", "$850"],
        ["2 million", "3 million", "850"],
        ["5%", "7%", "0.05"],
        ["1.5 kg", "2.5 lb"],
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_suffix_that_only_some_cells_have_is_refused(write, cells, suffix):
    with pytest.raises(InputError, match=r"column 'followers' has '\$?\d"):
        read(write({"followers": cells * 6, "age": 30}, suffix))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_short_list_does_not_displace_more_columns(write, suffix):
    plain = dict(zip("abc", VECTORS.T, strict=False))
    with pytest.raises(InputError, match="may be 'range', a list of 2 values, or the columns a, b"):
        read(write(plain | {"range": VECTORS[:, 3:5].tolist()}, suffix))
    assert read(write(plain | {"embedding": VECTORS[:, 3:5].tolist()}, suffix)).points.shape == (40, 2)


def test_a_unit_is_stated_and_must_last(write, monkeypatch):
    monkeypatch.setattr(lines, "HEAD_BYTES", 64)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 64)
    assert "Features: mass (kg), age" in notes(read(write({"mass": ["1.5 kg"] * 9, "age": 30})))
    with pytest.raises(InputError, match="line 202: column 'mass' has '900', where other rows end in 'kg'"):
        read(write({"mass": ["1.5 kg"] * 200 + ["900"] * 200, "age": 30}))


def test_text_is_decoded_strictly(save, monkeypatch):
    monkeypatch.setattr(lines, "HEAD_BYTES", 64)
    for above in (0, 500):
        path = save(("price,z\n" + "1.5,2\n" * above + "€3.5,4\n").encode("cp1252"))
        with pytest.raises(InputError, match=rf"line {above + 2}: not UTF-8: give its --encoding"):
            read(path)
    assert read(save("name,x\n\ufffd,1\n"), id="name").ids.to_pylist() == ["\ufffd"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("code", [-999, -99.9, "unknown"])
def test_a_code_for_a_missing_value(write, suffix, code):
    cells = [code if row in (0, 9) else value for row, value in enumerate(VECTORS[:, 0].tolist())]
    frame = {"x": list(map(str, cells)) if code == "unknown" else np.float32(cells) if suffix == "parquet" else cells}
    table = read(write(frame | {"y": VECTORS[:, 1]}, suffix), missing=code)
    assert np.flatnonzero(~table.usable).tolist() == [0, 9]


def test_a_code_in_an_array(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 255]] + [[1, 2]] * 30, np.uint8))
    assert read(tmp_path / "a.npy", missing=255, impute="median").points.tolist() == [[1, 2]] * 31


def joined(separator, form="{}"):
    return lambda row: separator.join(map(form.format, row))


SPELLINGS = {
    "postgres": lambda row: "{" + joined(",")(row) + "}",
    "tuple": lambda row: str(tuple(row)),
    "numpy scalars": lambda row: str(list(np.array(row))),
    "numpy array": lambda row: repr(np.array(row, np.float32)),
    "torch": lambda row: f"tensor({row}, device='cuda:0')",
    "batch of one": lambda row: str([row]),
    "matrix": lambda row: str([row[:16], row[16:]]),
    "r": lambda row: f"c({joined(', ')(row)})",
    "strings": lambda row: json.dumps(list(map(str, row))),
    "spaces": joined(" "),
    "commas": joined(","),
    "semicolons": joined(";"),
    "bars": joined("|", "{:.5e}"),
}
NESTINGS = {
    "inner": lambda row: {"values": row, "model": "m"},
    "deep": lambda row: {"body": {"data": {"values": row}}},
    "list of lists": lambda row: [row[:16], row[16:]],
    "strings": lambda row: list(map(str, row)),
}
UNREADABLE = {
    "abridged": lambda row: np.array2string(np.array(row), threshold=5),
    "base64": lambda row: base64.b64encode(np.float32(row).tobytes()).decode(),
    "spark sparse": lambda row: f"(99,[3,7],[{row[0]},{row[1]}])",
    "pairs": lambda row: json.dumps(dict(enumerate(row))),
    "decimal commas": lambda row: joined(";")(row).replace(".", ","),
}


@pytest.mark.parametrize(
    ("spell", "suffix"),
    [
        *(
            pytest.param(spell, suffix, id=f"{name} {suffix}")
            for name, spell in SPELLINGS.items()
            for suffix in ("csv", "jsonl")
        ),
        *(
            pytest.param(spell, suffix, id=f"{name} {suffix}")
            for name, spell in NESTINGS.items()
            for suffix in ("parquet", "jsonl")
        ),
    ],
)
def test_vectors_in_any_spelling_or_nesting(write, spell, suffix):
    path = write({"n_tokens": TOKENS, "v": list(map(spell, VECTORS.tolist()))}, suffix)
    np.testing.assert_allclose(read(path, 4000).points, VECTORS, atol=1e-7)


@pytest.mark.parametrize(
    ("spell", "suffix"),
    [
        *(pytest.param(spell, "csv", id=name) for name, spell in UNREADABLE.items()),
        (lambda row: np.float32(row).tobytes(), "parquet"),
        (lambda row: {"indices": [*range(32)], "values": row}, "parquet"),
        (lambda row: {"indices": [*range(32)], "values": row}, "jsonl"),
        (lambda row: [{"weight": value} for value in row], "parquet"),
        (lambda row: [{"weight": value} for value in row], "jsonl"),
        *((lambda row: {"x": row[0], "y": row[1]}, suffix) for suffix in ("csv", "jsonl", "parquet")),
    ],
)
def test_vectors_that_cannot_be_read_stop_the_run(write, spell, suffix):
    path = write({"n_tokens": TOKENS, "v": list(map(spell, VECTORS.tolist()))}, suffix)
    with pytest.raises(InputError, match="column 'v' seems to hold vectors"):
        read(path)
    assert read(path, 4000, exclude="v").feature_names == ("n_tokens",)


@pytest.mark.parametrize(
    "text", ["(555) 123 4567", "10.0.0.1", "Paid 1.5 of 2.5, then 3.5 and 4.5 a week after that", "ab" * 64]
)
def test_other_text_is_no_vector(write, text):
    assert read(write({"n_tokens": TOKENS, "v": text})).feature_names == ("n_tokens",)


@pytest.mark.parametrize("right", [True, False])
def test_an_interval_is_no_vector(write, right):
    path = write({"x": VECTORS[:, 0], "bin": pd.cut(VECTORS[:, 0], 4, right=right)})
    assert read(path).feature_names == ("x",)


def test_names_of_ids_in_one_letter_case(write):
    path = write(dict.fromkeys(["customerid", "USERID", "paid", "humid"], TOKENS))
    assert read(path).feature_names == ("paid", "humid")


def test_nested_values_beside_a_vector_are_left_out(write):
    path = write({"v": VECTORS.tolist(), "scores": [[{"p": 0.5}] * 9] * 40}, "parquet")
    assert "scores (nested values)" in notes(read(path, 4000))


def test_a_vector_column_that_starts_late(write):
    path = write({"n_tokens": 7, "v": [None] * 200 + VECTORS.tolist() * 100}, "parquet")
    np.testing.assert_array_equal(read(path, 1 << 20).points[-40:], VECTORS)


@pytest.mark.parametrize("early", [{}, {"late": None}])
def test_a_json_key_first_seen_late(save, monkeypatch, early):
    monkeypatch.setattr(lines, "HEAD_BYTES", 64)
    rows = [{"x": 0.5} | early] * 200 + [{"x": 0.5, "late": 7, "remark": "new"}] * 4
    path = save("\n".join(map(json.dumps, rows)), "a.jsonl")
    with pytest.raises(InputError, match=r"'late' has numbers, but none in the first rows.*--columns"):
        read(path)
    assert read(path, 900, columns="x,late", impute="median").points[-1].tolist() == [0.5, 7]
    assert "remark" in notes(read(path, 900, exclude="late"))


def test_a_column_that_only_a_later_file_has(save, tmp_path):
    save("x\n1\n", "t/1.csv"), save("x,late\n1,2\n", "t/2.csv")
    with pytest.raises(InputError, match=r"2\.csv: 'late' has numbers"):
        read(tmp_path / "t")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("n_rows", [12, 6000])
def test_a_shuffled_run_of_numbers_is_an_id(write, suffix, n_rows):
    frame = {
        "x": rng.normal(size=n_rows),
        "customer": rng.permutation(n_rows) + 1000,
        "step": np.arange(n_rows) % (n_rows - 2),
    }
    frame["seconds"] = np.cumsum(rng.integers(1, 60, n_rows))
    table = read(write(frame, suffix), 1 << 16)
    assert table.feature_names == ("x", "step", "seconds") and "customer (row numbers)" in notes(table)
    assert read(write(frame, suffix), 1 << 16, columns="x,customer").points[:, 1].tolist() == frame["customer"].tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_named_text_is_categories_and_a_date_is_days(write, suffix):
    days = pd.to_datetime("1970-01-03 12:00") + pd.to_timedelta(np.arange(40), "D")
    path = write({"colour": ["red", "blue"] * 20, "seen": days, "zone": [7, 9] * 20}, suffix)
    table = read(path, columns="colour,seen,zone", categories="zone")
    assert table.points[1].tolist() == [category_code("blue"), 3.5, category_code("9")]
    assert "Features: colour (categories), seen (days), zone (categories)" in notes(table)
    assert "Most columns were left out (colour, seen)" in open_source(DataSpec(path=str(path))).doubts[0]


@pytest.mark.parametrize(
    "cells", [["13/01/1970", "02/01/1970"], ["1/13/1970", "1/2/1970 0:00"], ["13.01.1970", "02.01.1970"]]
)
def test_dates_in_another_order_are_read_if_only_one_fits(write, cells):
    assert read(write({"day": cells, "x": 1.5}), columns="day").points.tolist() == [[12], [1]]
    with pytest.raises(InputError, match="write dates as 2024-01-31"):
        read(write({"day": ["01/02/2024", "03/04/2024"], "x": 1.5}), columns="day")


def test_an_id_in_an_array(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[VECTORS[:, :2], rng.permutation(40)])
    table = read(tmp_path / "a.npy")
    np.testing.assert_array_equal(table.points, VECTORS[:, :2])
    assert "column3 (row numbers)" in notes(table)


def test_ranks_are_features(write):
    ranks = pd.DataFrame(VECTORS[:, :3], columns=list("abc")).rank().astype(int)
    assert read(write(ranks.assign(number=np.arange(40)))).feature_names == ("a", "b", "c")
