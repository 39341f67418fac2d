import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.io import mmwrite
from sklearn.datasets import dump_svmlight_file

from osdsc.errors import InputError
from osdsc.io import DataSpec, open_source
from osdsc.runtime import memory
from tests.io.support import dense, notes, read

POINTS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
CLASSES = np.arange(60) % 3
IDS = (2**62 + np.arange(60)[::-1]).tolist()
COLUMNS = dict(zip("abcd", POINTS.T, strict=True))
SPARSE = sparse.random_array((60, 2000), density=0.01, format="csr", rng=0)
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@pytest.mark.parametrize(
    "stored",
    [
        POINTS,
        np.asfortranarray(POINTS),
        POINTS.astype(">f8"),
        POINTS.astype("f2"),
        POINTS > 0,
        POINTS.reshape(60, 2, 2),
    ],
    ids=["plain", "fortran", "big-endian", "half", "bool", "images"],
)
def test_numpy_files(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    np.savez_compressed(tmp_path / "a.npz", X=stored, y=CLASSES, name=np.array(IDS))
    archive = read(tmp_path / "a.npz", truth="y", id="name")
    assert (archive.truth.tolist(), archive.ids.to_pylist()) == (CLASSES.tolist(), IDS)
    for table in (archive, read(tmp_path / "a.npy")):
        np.testing.assert_array_equal(table.points, stored.reshape(60, 4))
        assert table.points.dtype.isnative


def test_npy_is_mapped_and_needs_only_numpy(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    program = (
        "import sys, numpy; from osdsc.io import *; table = open_source(DataSpec(path='a.npy')).read()\n"
        "write_labels('b.npy', numpy.zeros(60), table); points = table.usable_points()\n"
        "print(points.flags.writeable, {'pyarrow', 'scipy', 'pandas', 'sklearn', 'botocore'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "False set()\n"


def test_npy_columns_by_position(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[POINTS, CLASSES])
    table = read(tmp_path / "a.npy", truth=5, exclude=1, rows=50)
    np.testing.assert_array_equal(table.points, POINTS[:50, 1:])
    assert table.truth.astype(int).tolist() == CLASSES[:50].tolist()


@pytest.mark.parametrize(
    ("stored", "message"),
    [(np.array([{}]), "not rows of real"), (POINTS * 1j, "not rows of real"), (POINTS[:0], "no rows")],
)
def test_arrays_that_are_not_points(tmp_path, stored, message):
    np.save(tmp_path / "a.npy", stored)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npy")


def test_an_archive_of_two_matrices_needs_a_choice(tmp_path):
    np.savez(tmp_path / "a.npz", train=POINTS, test=POINTS[:9])
    with pytest.raises(InputError, match=r"train, test.*--columns"):
        read(tmp_path / "a.npz")
    assert len(read(tmp_path / "a.npz", columns="test")) == 9


@pytest.mark.parametrize("suffix", ["npy", "npz", "parquet", "mtx", "arff", "svm", "jsonl", "csv.gz", "xlsx", "bin"])
def test_a_damaged_file_is_named(save, suffix):
    with pytest.raises(InputError, match=f"damaged.{suffix}"):
        read(save(np.random.default_rng(0).bytes(3000), f"damaged.{suffix}"))


def test_missing_and_mixed_inputs(save, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "none.csv")
    save("1,2\n", "a.csv"), save("{}", "b.jsonl")
    with pytest.raises(InputError, match="several kinds of file"):
        read(tmp_path)


def spark_vectors(matrix):
    rows = [
        {"type": 1, "values": row}
        if place % 5 == 0 and len(row) < 9
        else {"type": 0, "size": len(row), "indices": np.flatnonzero(row), "values": row[row != 0]}
        for place, row in enumerate(dense(matrix).astype(float))
    ]
    return pa.array(rows, SPARK_VECTOR)


@pytest.mark.parametrize(
    "features",
    [
        COLUMNS,
        {"v": pa.array(list(POINTS)), "year": np.arange(60.0)},
        {"v": pa.array(list(POINTS), pa.large_list(pa.float64())), "tags": [[1] * (row % 4) for row in range(60)]},
        {"v": pa.FixedSizeListArray.from_arrays(POINTS.ravel(), 4)},
        {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(POINTS)},
        {"v": spark_vectors(POINTS)},
    ],
    ids=["columns", "list", "large list", "fixed list", "tensor", "spark"],
)
def test_parquet(tmp_path, features):
    kinds = pa.array(CLASSES.astype(str)).dictionary_encode()
    pq.write_table(pa.table({"key": IDS, **features, "kind": kinds}), tmp_path / "a.parquet", row_group_size=25)
    table = read(tmp_path / "a.parquet", id="key", truth="kind")
    np.testing.assert_array_equal(table.points, POINTS)
    assert (table.ids.to_pylist(), table.truth.tolist()) == (IDS, kinds.to_pylist())
    assert len(read(tmp_path / "a.parquet", rows=30)) == 30


def test_wide_spark_vectors_stay_sparse(tmp_path):
    vectors = pa.concat_arrays([spark_vectors(SPARSE), pa.nulls(1, SPARK_VECTOR)])
    pq.write_table(pa.table({"features": vectors}), tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet", piece_bytes=3000)
    assert (table.points[:60] != SPARSE).nnz == 0
    assert table.usable.tolist() == [True] * 60 + [False]


def test_parquet_gaps_and_faults(tmp_path):
    path, rows = tmp_path / "a.parquet", POINTS.tolist()
    pq.write_table(pa.table({"v": [None, [1, None, 2, 3], *rows]}), path)
    assert np.flatnonzero(~read(path).usable).tolist() == [0, 1]
    pq.write_table(pa.table({"v": [*rows, [1.0]]}), path, row_group_size=25)
    with pytest.raises(InputError, match="row 61: column 'v' has 1 values where other rows have 4"):
        read(path)
    pq.write_table(pa.table({"v": rows, "w": rows}), path)
    with pytest.raises(InputError, match="v, w all hold vectors"):
        read(path)
    assert read(path, columns="v,w").points.shape == (60, 8)


def test_pandas_index_and_folder_names_are_no_features(tmp_path):
    pd.DataFrame(COLUMNS | {"fold": np.sort(CLASSES)}, index=IDS).to_parquet(tmp_path / "t", partition_cols=["fold"])
    table = read(tmp_path / "t", truth="fold")
    np.testing.assert_array_equal(table.points, POINTS)
    assert table.truth.astype(int).tolist() == sorted(CLASSES)


def test_a_named_index_and_ids_as_floats_are_no_features(tmp_path):
    frame = pd.DataFrame(COLUMNS | {"shop_id": CLASSES * 7.0}, index=pd.Index(CLASSES * 100, name="customer"))
    frame.to_parquet(tmp_path / "a.parquet")
    np.testing.assert_array_equal(read(tmp_path / "a.parquet").points, POINTS)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


RECORDS = [
    {"id": name, **dict(zip("abcd", row, strict=True)), "about": {"by": "me"}}
    for name, row in zip(IDS, POINTS.tolist(), strict=True)
]


@pytest.mark.parametrize(
    "text",
    [
        json_lines(RECORDS),
        "\ufeff// exported\r\n" + json_lines(RECORDS).replace("\n", "\r\n\r\n"),
        json_lines(record | {"a": str(record["a"])} for record in RECORDS),
        json_lines({"id": name, "embedding": row} for name, row in zip(IDS, POINTS.tolist(), strict=True)),
    ],
    ids=["clean", "windows", "numbers as text", "vectors"],
)
def test_json_lines(save, text):
    table = read(save(text, "a.jsonl"), id="id", piece_bytes=900)
    np.testing.assert_array_equal(table.points, POINTS)
    assert table.ids.to_pylist() == IDS


def test_json_lists_gaps_and_faults(save):
    np.testing.assert_array_equal(read(save(json_lines(POINTS.tolist()), "a.jsonl")).points, POINTS)
    assert not read(save(json_lines([*RECORDS, {"id": 1, "a": None}]), "a.jsonl"), piece_bytes=900).usable[-1]
    with pytest.raises(InputError, match="line 61: column 'b' has 'tall'"):
        read(save(json_lines([*RECORDS, RECORDS[0] | {"b": "tall"}]), "a.jsonl"))
    with pytest.raises(InputError, match="line 1: not JSON Lines"):
        read(save(json.dumps(RECORDS), "a.json"))


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_needs_no_suffix(tmp_path, zero_based):
    dump_svmlight_file(POINTS, CLASSES, str(tmp_path / "scaled"), zero_based=zero_based)
    table = read(tmp_path / "scaled")
    np.testing.assert_allclose(table.points, POINTS)
    assert table.truth.astype(int).tolist() == CLASSES.tolist()


def test_libsvm_lines_up_with_the_indices_asked_for(save):
    assert read(save("0 2:5\n0 2:6 9:1\n", "a.svm"), columns="1,2,3").points.tolist() == [[0, 5, 0], [0, 6, 0]]


def test_sparse_files_stay_sparse(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", SPARSE.tocoo())
    mmwrite(tmp_path / "a.mtx", SPARSE)
    dump_svmlight_file(SPARSE.toarray(), CLASSES, str(tmp_path / "a.svm"))
    for name, expected in (("a.npz", SPARSE), ("a.mtx", SPARSE), ("a.svm", SPARSE[:, np.unique(SPARSE.indices)])):
        assert abs(read(tmp_path / name, piece_bytes=3000).points - expected).max() < 1e-12


def test_arff(save):
    head = "% About\n@RELATION r\n@ATTRIBUTE 'a b' REAL\n@attribute c numeric\n@ATTRIBUTE class {1,2}\n@DATA\n"
    table = read(save(head + "1.5,2,1\n" * 30 + "?,3,2\n%\n", "a.arff"), truth="Class")
    assert table.feature_names == ("a b", "c")
    assert (table.points[0].tolist(), table.usable[-1], table.truth[-1]) == ([1.5, 2], False, "2")
    assert read(save(head.replace("{1,2}", "{é,2}") + "1,2,é\n", "a.arff"), truth="class").truth.tolist() == ["é"]


TRIANGLE = np.array([[0, 1, 0], [1, 0, 2], [0, 2, 0]])


@pytest.mark.parametrize(
    ("text", "nodes", "affinity"),
    [
        ("# FromNodeId\tToNodeId\n2\t10\n10\t2\n10\t300\n10\t300\n", [2, 10, 300], TRIANGLE),
        ("% made by hand\n0 1 1.0\n2 1 2.0\n", [0, 1, 2], TRIANGLE),
        ("weight;target;source\n1,0;b;a\n2,0;c;b\n", ["a", "b", "c"], TRIANGLE),
        ("ann bob {}\nbob cy {}\n", ["ann", "bob", "cy"], TRIANGLE > 0),
        ("from,to\n007,08\n08,9\n", ["007", "08", "9"], TRIANGLE > 0),
        ("0.0 1 1\n1.0 2.000e+00 2\n", [0, 1, 2], TRIANGLE),
        ("a b {'weight': 1}\nb c {'weight': 2.0}\n", ["a", "b", "c"], TRIANGLE),
        ("weight,one,other\n1,a,b\n2,b,c\n", ["a", "b", "c"], TRIANGLE),
        ("count,from,to\n1,a,b\n2,b,c\n", ["a", "b", "c"], TRIANGLE),
        ("0,1,2\n5,6,1.0\n6,7,2.0\n", [5, 6, 7], TRIANGLE),
        ("u v\nv w\n", ["u", "v", "w"], TRIANGLE > 0),
        ("0,1\n1,2\n", [0, 1, 2], TRIANGLE > 0),
    ],
)
def test_edge_lists(save, text, nodes, affinity):
    table = open_source(DataSpec(path=str(save(text, "a.txt")), graph=True)).read()
    assert table.ids.to_pylist() == nodes
    np.testing.assert_array_equal(table.points.toarray(), affinity)


def test_graphs_in_other_formats(tmp_path):
    affinity = np.kron(np.eye(2), np.ones((3, 3))) - np.eye(6)
    edges = np.argwhere(np.triu(affinity) + np.diag([1, 0, 0, 0, 0, 0]))
    affinity[0, 0] = 1
    np.save(tmp_path / "matrix.npy", affinity)
    np.save(tmp_path / "edges.npy", edges)
    np.savetxt(tmp_path / "matrix.csv", affinity, delimiter=",")
    mmwrite(tmp_path / "matrix.mtx", sparse.coo_array(affinity), symmetry="symmetric")
    sparse.save_npz(tmp_path / "matrix.npz", sparse.csr_array(affinity))
    pd.DataFrame(edges, columns=["src", "dst"]).to_parquet(tmp_path / "edges.parquet")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(dense(open_source(DataSpec(path=str(path), graph=True)).read().points), affinity)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 1\n2 3 -1\n", "non-negative"),
        ("1 2 1 5\n2 3 1 6\n", "--columns"),
        ("1,2\n2,\n3,4\n", "lacks"),
        ("from,to,distance_km\n1,2,5\n", "--columns from,to,"),
    ],
)
def test_faulty_graphs(save, text, message):
    with pytest.raises(InputError, match=message):
        read(save(text), graph=True)


def test_truth_follows_the_nodes(save):
    truth = save("30 red\n10 blue\n", "truth.txt")
    table = read(save("10 20\n20 30\n"), graph=True, truth=str(truth))
    assert table.truth.tolist() == ["blue", None, "red"]
    assert "2 edges between 3 nodes" in notes(table)


def test_an_input_too_large_for_memory_is_refused_before_it_is_read(save, monkeypatch):
    with pytest.raises(InputError, match=r"1,000,000,000 rows.*--master"):
        read(generate={"kind": "uniform", "n": 10**9, "dims": 4096})
    monkeypatch.setattr(memory, "available_memory", lambda: 10**8)
    with pytest.raises(InputError, match=r"about 500,00\d rows.*--master"):
        read(save("1,2\n" * 500_000 + "never,read\n"))
