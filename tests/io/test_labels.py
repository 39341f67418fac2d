import errno
import os
import resource
import signal

import numpy as np
import pandas as pd
import pytest

from osdsc.errors import InputError
from osdsc.io import DataSpec, open_source, read_labels, storage, write_labels
from osdsc.io import label_files as labels
from tests.io.support import read

IDS = ["007", "9223372036854775807", "Zoë", 'a,"b"', "NA", "=1+1"]
FRAME = pd.DataFrame({"name": IDS, "x": ["1.50", "2", "3", "4", "5", "6"], "cluster": list("pqpqpq")})
LABELS = np.array([0, 1, -1, 2, 0, 1], np.int32)
CLASSES = ["big cat", "dog", "dog", "big cat", "dog", "dog"]


@pytest.fixture
def data(save):
    return save(FRAME.to_csv(index=False))


@pytest.mark.parametrize("name", ["l.npy", "l.csv", "l.parquet", "parts/"])
@pytest.mark.parametrize("id_column", [None, "name"])
def test_labels_read_back_whole_and_in_pieces(data, tmp_path, name, id_column):
    source, uri = open_source(DataSpec(path=str(data), id=id_column)), f"{tmp_path}/{name}"
    write_labels(uri, LABELS, source.read())
    np.testing.assert_array_equal(read_labels(uri, source.read()), LABELS)
    parts = [read_labels(uri, piece.read(), 6) for piece in source.pieces(30)]
    assert len(parts) > 1
    np.testing.assert_array_equal(np.concatenate(parts), LABELS)


def test_csv_has_ids_and_kept_columns_as_written(data, tmp_path):
    write_labels(str(tmp_path / "l.csv"), LABELS, read(data, id="name", keep_columns=True))
    written = pd.read_csv(tmp_path / "l.csv", dtype=str, keep_default_na=False)
    assert list(written) == ["name", "cluster", "x", "input_cluster"]
    assert (written["name"].tolist(), written["x"][0]) == ([*IDS[:-1], "'=1+1"], "1.50")
    write_labels(str(tmp_path / "l.csv"), LABELS[:2], read(data, rows=2))
    assert (tmp_path / "l.csv").read_text() == "row,cluster\n0,0\n1,1\n"


@pytest.mark.parametrize("name", ["l.csv", "l.parquet"])
def test_labels_are_joined_by_id(data, save, tmp_path, name):
    uri = str(tmp_path / name)
    write_labels(uri, LABELS, read(data, id="name"))
    reversed_data = read(save(FRAME[::-1].to_csv(index=False), "reversed.csv"), id="name")
    np.testing.assert_array_equal(read_labels(uri, reversed_data), LABELS[::-1])
    with pytest.raises(InputError, match="no label for Zed"):
        read_labels(uri, read(save(FRAME.replace("Zoë", "Zed").to_csv(index=False), "other.csv"), id="name"))


def test_labels_sorted_in_a_spreadsheet_go_back_by_row_number(data, save):
    path = save(pd.DataFrame({"row": range(6), "cluster": LABELS}).sort_values("cluster").to_csv(index=False), "l.csv")
    np.testing.assert_array_equal(read_labels(str(path), read(data)), LABELS)
    with pytest.raises(InputError, match="has 6 rows, but the data has 5"):
        read_labels(str(path), read(data, rows=5))


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(CLASSES),
        "\n".join(["animal", *CLASSES]),
        pd.Series(CLASSES).to_csv(),
        pd.Series(CLASSES).to_csv(index=False),
        pd.DataFrame({"animal": CLASSES, "key": IDS})[::-1].to_csv(index=False),
        "\n".join(CLASSES).replace(" ", "\u00a0", 1),
        pd.Series(CLASSES, name="animal").to_csv(),
        pd.DataFrame({"Name": IDS, "animal": CLASSES})[::-1].to_csv(index=False),
        pd.DataFrame({"label": CLASSES, "age": 5, "name": IDS})[::-1].to_csv(index=False),
    ],
    ids=["bare", "header", "series", "no index", "id last", "no-break space", "named series", "by id", "among others"],
)
def test_truth_files(data, save, text):
    assert read(data, 30, id="name", truth=str(save(text, "truth.txt"))).truth.tolist() == CLASSES


@pytest.mark.parametrize(
    ("text", "rows", "classes"),
    [
        ("animal\na\nb\na\nb\na\nb\n", 3, "aba"),
        ("animal,id\na,1\nb,2\na,3\nb,4\na,5\nb,6\n", None, "ababab"),
        ("90,a\n10,b\n70,a\n20,b\n80,a\n30,b\n", None, "ababab"),
        ("2,b\n1,a\n3,a\n4,b\n5,a\n6,b\n", None, "ababab"),
        ("target\ndecoy\n" * 3, None, ["target", "decoy"] * 3),
    ],
)
def test_truth_is_not_shifted_or_shuffled(data, save, text, rows, classes):
    assert read(data, rows=rows, truth=str(save(text, "truth.csv"))).truth.tolist() == list(classes)


@pytest.mark.parametrize(
    ("text", "message"),
    [("id,label\n", "no rows"), ("animal,town\n" + "a,x\n" * 6, "either"), ("row,label\n" + "0,a\n" * 6, "repeats")],
)
def test_faulty_truth_files(data, save, text, message):
    with pytest.raises(InputError, match=message):
        read(data, truth=str(save(text, "truth.csv")))


def test_truth_as_numbers(data, tmp_path):
    np.savetxt(tmp_path / "y.txt", LABELS)
    np.save(tmp_path / "y.npy", LABELS)
    for name in ("y.txt", "y.npy"):
        assert read(data, 30, truth=str(tmp_path / name), rows=4).truth.astype(int).tolist() == [0, 1, -1, 2]
    np.save(tmp_path / "y.npy", LABELS[:5])
    with pytest.raises(InputError, match="has 5 rows, but the data has 6"):
        read(data, truth=str(tmp_path / "y.npy"))


def test_no_output_replaces_an_input(data, save, tmp_path):
    truth = save("\n".join(CLASSES), "truth.csv")
    (tmp_path / "link.csv").symlink_to(data)
    source = open_source(DataSpec(path=str(data), truth=str(truth)))
    for uri in (data, truth, tmp_path / "link.csv", tmp_path / "new" / ".." / "data.csv"):
        with pytest.raises(InputError, match="is an input"):
            labels.check_labels_output(str(uri), source)
    with pytest.raises(InputError, match=r"\.npy, \.csv or \.parquet"):
        labels.check_labels_output(str(tmp_path / "l.txt"), source)
    folder = save("1,2\n", "folder/a.csv").parent
    for path in (folder, folder / "*.csv"):
        with pytest.raises(InputError, match="inside the input folder"):
            labels.check_labels_output(str(folder / "l.csv"), open_source(DataSpec(path=str(path))))


def test_parts_count_only_once_finished_and_are_then_never_replaced(data, tmp_path):
    folder, table = f"{tmp_path}/parts/", read(data)
    labels.write_part(folder, LABELS[3:], table.slice(3, 6))
    with pytest.raises(InputError, match="did not finish"):
        read_labels(folder, table)
    write_labels(folder, LABELS, table)
    np.testing.assert_array_equal(pd.read_parquet(folder)["cluster"], LABELS)
    with pytest.raises(InputError, match="already holds results"):
        write_labels(folder, LABELS, table)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), storage.StorageError)],
)
def test_an_interrupted_write_leaves_what_was_there(data, tmp_path, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    (tmp_path / "l.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_labels(str(tmp_path / "l.csv"), LABELS, read(data))
    assert (tmp_path / "l.csv").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "l.csv"]


@pytest.mark.parametrize("name", ["l.npy", "l.csv", "l.parquet"])
def test_a_file_that_does_not_fit_leaves_what_was_there(save, name):
    path, table = save("old", name), read(generate={"kind": "uniform", "n": 400}, piece_bytes=1 << 20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(storage.StorageError, match="too large"):
            write_labels(str(path), np.zeros(400, np.int32), table)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_the_fingerprint_follows_the_input(data):
    before = open_source(DataSpec(path=str(data))).fingerprint()
    assert open_source(DataSpec(path=str(data))).fingerprint() == before
    data.write_text(data.read_text() + "late,7,p\n")
    assert open_source(DataSpec(path=str(data))).fingerprint() != before


FORMULAS = ["=1+1", "+SUM(A1)", "-1+1", "@SUM(1)", " =A1", "\t=A1", "-A1", "'=quoted", "=cmd|' /C calc'!A0"]
HARMLESS = ["@ann", "@zoë_b.c", "-5", "+1.5e3", "-", "a=b", "'tis", "-5%"]


def test_a_formula_stays_text_and_still_joins(tmp_path):
    ids, clusters = FORMULAS + HARMLESS, np.arange(17, dtype=np.int32)
    pd.DataFrame({"=name": ids, "x": clusters / 2}).to_parquet(tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet", id="=name")
    [note] = write_labels(str(tmp_path / "l.csv"), clusters, table)
    assert "apostrophe before 10 cells" in note
    assert pd.read_csv(tmp_path / "l.csv", dtype=str)["'=name"].tolist() == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert read(tmp_path / "l.csv", id="=name").ids.to_pylist() == ids
    np.testing.assert_array_equal(read_labels(str(tmp_path / "l.csv"), table.slice(3, 17), 17), clusters[3:])
    assert write_labels(str(tmp_path / "l.parquet"), clusters, table) == []
    assert pd.read_parquet(tmp_path / "l.parquet")["=name"].tolist() == ids


def test_outputs_appear_together_or_not_at_all(save, tmp_path, monkeypatch):
    files = [save("old", name) for name in ("model", "labels")]
    with pytest.raises(KeyboardInterrupt), storage.together():
        storage.write_bytes(str(files[0]), b"new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old", "old"]

    def interrupted(source, target, replace=os.replace):
        replace(source, target)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), storage.together():
        for file in files:
            storage.write_bytes(str(file), b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new", "new"]
