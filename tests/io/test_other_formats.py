"""Formats of other tools, written by those tools' libraries where one is at hand."""

import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather
from safetensors.numpy import save_file
from scipy import sparse

from osdsc.errors import InputError
from tests.io.support import dense, notes, read

POINTS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
CLASSES = np.arange(60) % 3
NAMES = [f"céll{row}" for row in range(60)]
COUNTS = sparse.random_array((60, 400), density=0.02, format="csr", rng=0, dtype=np.float32)


@pytest.mark.parametrize(("name", "rows"), [("a.fvecs", POINTS), ("a.bvecs", (POINTS * 9 + 99).astype(np.uint8))])
def test_fvecs_and_bvecs(save, name, rows):
    content = b"".join((4).to_bytes(4, "little") + row.tobytes() for row in rows)
    np.testing.assert_array_equal(read(save(content, name)).points, rows)
    with pytest.raises(InputError, match="cut short"):
        read(save(content[:-1], name))


@pytest.mark.parametrize("kind", ["f4", "f2", "i1"])
def test_safetensors(tmp_path, kind):
    save_file({"embeddings": POINTS.astype(kind), "y": CLASSES}, tmp_path / "a.safetensors", {"by": "me"})
    table = read(tmp_path / "a.safetensors", truth="y")
    np.testing.assert_array_equal(table.points, POINTS.astype(kind))
    assert table.truth.tolist() == CLASSES.tolist()


def test_bfloat16(save):
    header = b'{"v":{"dtype":"BF16","shape":[2,1],"data_offsets":[0,4]}}'
    content = len(header).to_bytes(8, "little") + header + bytes.fromhex("c03f00c0")
    assert read(save(content, "a.safetensors")).points.tolist() == [[1.5], [-2]]


def test_hdf5(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("set/train", data=POINTS, compression="gzip")
        file["set/test"], file["names"] = POINTS[:9], NAMES
    with pytest.raises(InputError, match=r"set/test, set/train.*--columns"):
        read(path)
    table = read(path, columns="train", id="names")
    np.testing.assert_array_equal(table.points, POINTS)
    assert table.ids.to_pylist() == NAMES


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_anndata(tmp_path, layout):
    matrix = COUNTS.asformat(layout)
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        file["X/data"], file["X/indices"], file["X/indptr"] = matrix.data, matrix.indices, matrix.indptr
        file["X"].attrs.update({"encoding-type": f"{layout}_matrix", "shape": matrix.shape})
        file["obs/_index"], file["var/_index"], file["obsm/X_pca"] = NAMES, [f"g{gene}" for gene in range(400)], POINTS
        file["obs"].attrs["_index"] = file["var"].attrs["_index"] = "_index"
        file["obs/type/codes"], file["obs/type/categories"] = CLASSES - 1, ["B", "T"]
        file["obs/type"].attrs["encoding-type"] = "categorical"
    table = read(path, 900, truth="type")
    assert table.is_sparse and (table.points != COUNTS).nnz == 0
    assert (table.ids.to_pylist(), table.truth[:3].tolist(), table.feature_names[1]) == (NAMES, [None, "B", "T"], "g1")
    np.testing.assert_array_equal(read(path, columns="X_pca").points, POINTS)
    np.testing.assert_array_equal(dense(read(path, columns="g7,g2").points), dense(COUNTS[:, [7, 2]]))


@pytest.mark.parametrize("form", ["lz4", "uncompressed", "stream"])
def test_arrow_and_feather(tmp_path, form):
    frame, path = pa.table({"v": list(POINTS), "name": NAMES}), tmp_path / "a.arrow"
    if form == "stream":
        with pa.ipc.new_stream(path, frame.schema) as writer:
            writer.write_table(frame, 25)
    else:
        feather.write_feather(frame, path, form, chunksize=25)
    table = read(path, id="name")
    np.testing.assert_array_equal(table.points, POINTS)
    assert table.ids.to_pylist() == NAMES


def test_a_workbook(tmp_path):
    frame = pd.DataFrame({"key": np.arange(60) * 7, "x": POINTS[:, 0].astype(float).round(3), "y": CLASSES})
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame(columns=["Survey, 2024"]).to_excel(book, sheet_name="Data", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2)
        pd.DataFrame({"About": ["text alone"]}).to_excel(book, sheet_name="Read me", index=False)
        frame[:5].to_excel(book, sheet_name="Draft", index=False)
    with pytest.raises(InputError, match="Data, Draft: choose one with --sheet"):
        read(path)
    table = read(path, sheet="data", id="key", decimal=",")
    np.testing.assert_array_equal(table.points, frame[["x", "y"]])
    assert table.ids.to_pylist()[:2] == ["0", "7"] and "2 above the table" in notes(table)


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.h5", "h5py", "hdf5"), ("b.xlsx", "python_calamine", "excel")]
)
def test_a_missing_extra_is_named(save, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install 'osdsc\[{extra}\]'"):
        read(save("content", name))


@pytest.mark.parametrize("suffix", ["h5", "feather", "fvecs", "safetensors"])
def test_a_damaged_file_is_named(save, suffix):
    with pytest.raises(InputError, match=f"damaged.{suffix}"):
        read(save(np.random.default_rng(0).bytes(3000), f"damaged.{suffix}"))


def test_sparse_arff(save):
    head = "@relation r\n" + "".join(f"@attribute w{place} integer\n" for place in range(400))
    head += "@attribute day date 'yyyy-MM-dd'\n@attribute class {no,yes}\n@data\n% rows\n"
    table = read(save(head + "{3 1.5, 399 2, 401 yes}\n{0 4}\n", "a.arff"), truth="class", exclude="day")
    assert table.is_sparse and dense(table.points)[:, [0, 3, 399]].tolist() == [[0, 1.5, 2], [4, 0, 0]]
    assert table.truth.tolist() == ["yes", "no"]


def test_libsvm_indices_of_64_bits(save):
    table = read(save(f"1 qid:3 1:0.5 4000000000:2 # a remark\n0 {2**64 - 1}:3\n1\n", "a.svm"))
    assert table.feature_names == ("1", "4000000000", str(2**64 - 1))
    assert table.points.tolist() == [[0.5, 2, 0], [0, 0, 3], [0, 0, 0]]
    with pytest.raises(InputError, match="line 2: not a label"):
        read(save("1 1:2\n0 1:\n", "a.svm"))
