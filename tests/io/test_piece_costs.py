"""Reading an input in many pieces must not read its files many times."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from osdsc.io import storage
from osdsc.io.source import open_source
from osdsc.io.spec import DataSpec


@pytest.fixture
def bytes_read(monkeypatch):
    counts = []

    class Counted(io.FileIO):
        def readinto(self, buffer):
            counts.append(super().readinto(buffer))
            return counts[-1]

    monkeypatch.setattr(storage, "open_file", lambda uri: io.BufferedReader(Counted(uri), 512))
    return counts


@pytest.mark.parametrize(("order", "save"), [("C", np.savez), ("F", np.savez), ("C", np.savez_compressed)])
def test_pieces_of_an_npz_file_skip_what_comes_before_them(tmp_path, bytes_read, order, save):
    points = np.random.default_rng(0).normal(size=(200_000, 3)).copy(order)
    save(tmp_path / "in.npz", other=np.arange(7), points=points)
    pieces = open_source(DataSpec(path=str(tmp_path / "in.npz"))).pieces(points.nbytes // 20)
    bytes_read.clear()
    np.testing.assert_array_equal(np.concatenate([piece.read().points for piece in pieces]), points)
    assert 0.9 * points.nbytes <= sum(bytes_read) < 2 * points.nbytes


def test_pieces_parse_a_text_file_of_classes_once_and_notice_a_new_one(tmp_path, monkeypatch):
    from osdsc.io import class_files

    parsed, parse = [], class_files._read_text
    monkeypatch.setattr(class_files, "_read_text", lambda *given: parsed.append(given) or parse(*given))
    ids = [f"item {row}" for row in range(300)]
    pq.write_table(pa.table({"key": ids, "x": np.linspace(0, 1, 300)}), tmp_path / "in.parquet", row_group_size=30)
    for n_classes in (3, 17):
        lines = [f"{ids[row]},c{row % n_classes}\n" for row in np.random.default_rng(0).permutation(300)]
        (tmp_path / "truth.csv").write_text("key,label\n" + "".join(lines))
        spec = DataSpec(path=str(tmp_path / "in.parquet"), id="key", truth=str(tmp_path / "truth.csv"))
        truths = [piece.read().truth for piece in open_source(spec).pieces(100)]
        assert len(truths) > 5
        assert np.concatenate(truths).tolist() == [f"c{row % n_classes}" for row in range(300)]
    assert len(parsed) == 2


def test_a_piece_opens_only_its_own_parts_of_a_folder_of_classes(tmp_path, monkeypatch):
    from osdsc.io.formats import parquet

    np.save(tmp_path / "in.npy", np.linspace(0, 1, 600))
    (tmp_path / "truth").mkdir()
    for part, classes in enumerate(np.split(np.arange(600) % 7, [0, *range(25, 600, 30), 600])):
        pq.write_table(pa.table({"label": classes}), tmp_path / "truth" / f"part-{part:02}.parquet")
    opened, open_parquet = [], parquet.open_parquet
    monkeypatch.setattr(parquet, "open_parquet", lambda uri: opened.append(uri) or open_parquet(uri))
    pieces = open_source(DataSpec(path=str(tmp_path / "in.npy"), truth=str(tmp_path / "truth"))).pieces(240)
    truth = np.concatenate([piece.read().truth for piece in pieces])
    np.testing.assert_array_equal(truth.astype(int), np.arange(600) % 7)
    assert len(pieces) == 20
    assert len(opened) < 4 * len(pieces)
