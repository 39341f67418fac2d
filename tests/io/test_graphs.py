import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from osdsc.errors import InputError
from osdsc.io import DataSpec, open_source
from osdsc.io.formats.matrices import holds_distances
from tests.io.support import dense, notes

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(60, 8)) + 5 * np.eye(3, 8).repeat(20, 0)
DISTANCES = cdist(POINTS, POINTS)
AFFINITY = np.exp(-(DISTANCES**2) / 20).round(6)
ORDER = rng.permutation(60)


def graph(path, **options):
    return open_source(DataSpec(path=str(path), graph=True, **options)).read()


@pytest.mark.parametrize("names", [[f"s{node}" for node in range(60)], list(map(str, rng.permutation(60) * 3))])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_named_matrix_is_aligned_by_name(tmp_path, names, suffix):
    frame, path = pd.DataFrame(AFFINITY, names, names).iloc[ORDER], tmp_path / f"m.{suffix}"
    getattr(frame, f"to_{suffix}".replace("xlsx", "excel"))(path)
    table = graph(path)
    assert table.ids.to_pylist() == list(frame.index)
    np.testing.assert_array_equal(table.points, AFFINITY[ORDER][:, ORDER])


def test_names_on_one_side_or_on_neither(save):
    frame = pd.DataFrame(AFFINITY, *[[f"s{node}" for node in range(60)]] * 2)
    for options in ({"index": False}, {"header": False}, {"index_label": False}):
        assert graph(save(frame.to_csv(**options))).ids.to_pylist() == list(frame.index)
    assert graph(save(pd.DataFrame(AFFINITY).to_csv())).ids is None
    with pytest.raises(InputError, match="differ in their names"):
        graph(save(frame.iloc[ORDER].rename(columns={"s0": "other"}).to_csv()))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("points", [POINTS, POINTS[::6], rng.normal(size=(150, 2)), rng.normal(size=(80, 100))])
def test_distances_are_recognised(metric, points):
    assert holds_distances(cdist(points, points, metric))


@pytest.mark.parametrize(
    "matrix",
    [
        AFFINITY,
        np.exp(-DISTANCES / 50),
        1 / (1 + DISTANCES),
        DISTANCES.max() - DISTANCES,
        np.ones((60, 60)),
        np.outer(*[rng.lognormal(size=60)] * 2),
        1 + np.kron(np.eye(3), np.ones((20, 20))),
        rng.random((60, 60)),
    ],
)
def test_affinities_are_not_taken_for_distances(matrix):
    assert not holds_distances(matrix) and not holds_distances(matrix * (1 - np.eye(60)))


def test_distances_are_refused_unless_called_affinities(tmp_path):
    np.save(tmp_path / "d.npy", DISTANCES)
    with pytest.raises(InputError, match=r"distances.*--affinities"):
        graph(tmp_path / "d.npy")
    np.testing.assert_array_equal(graph(tmp_path / "d.npy", affinities=True).points, DISTANCES)


def test_bipartite_keeps_equal_ids_apart(save):
    path = save("user,film,rating\n7,7,5\n7,8,3\n9,7,1\n")
    table = graph(path, bipartite=True)
    assert table.ids.to_pylist() == ["user:7", "user:9", "film:7", "film:8"]
    assert dense(table.points).tolist() == [[0, 0, 5, 3], [0, 0, 1, 0], [5, 1, 0, 0], [3, 0, 0, 0]]
    assert "user and film share 1 id" in notes(graph(path))
    for header in ("source,target", "user1,user2", "from_id,to_id", "user_a,user_b", "u,v"):
        assert "--bipartite" not in notes(graph(save(f"{header}\n7,7\n7,8\n9,7\n")))


def test_a_bipartite_matrix_need_not_be_square(save):
    table = graph(save(pd.DataFrame(AFFINITY[:9, :4], columns=list("abcd")).to_csv()), bipartite=True)
    assert table.ids.to_pylist()[8:10] == ["row:8", "column:a"]
    np.testing.assert_array_equal(dense(table.points)[9:, :9], AFFINITY[:9, :4].T)


def test_a_header_above_named_nodes_is_no_edge(save):
    ring = "".join(f"n{node},n{(node + 1) % 20}\n" for node in range(20))
    table = graph(save("person,friend\n" + ring))
    assert len(table) == 20 and "taken for a header" in notes(table)
    assert (len(graph(save(ring))), len(graph(save("ann,bob\n" + ring), header=False))) == (20, 22)
    with pytest.raises(InputError, match="--header or --no-header"):
        graph(save("ann,bob\ncy,di\n" + ring))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_of_edges_are_matched_by_their_columns_names(tmp_path, suffix):
    ratings = pd.DataFrame({"user": [1, 2, 3, 1], "film": [7, 8, 9, 9]})
    getattr(ratings[:2], f"to_{suffix}")(tmp_path / f"0.{suffix}", index=False)
    getattr(ratings[2:][["film", "user"]], f"to_{suffix}")(tmp_path / f"1.{suffix}", index=False)
    nodes = graph(tmp_path, bipartite=True).ids.to_pylist()
    assert nodes == ["user:1", "user:2", "user:3", "film:7", "film:8", "film:9"]


@pytest.mark.parametrize("prefix", ["", "n"])
@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
def test_a_remark_above_the_edges_is_no_header(save, prefix, delimiter):
    ring = "".join(f"{prefix}{node}{delimiter}{prefix}{(node + 1) % 20}\n" for node in range(20))
    table = graph(save("# friends in 2020\n" + ring))
    assert len(table) == 20 and table.points.nnz == graph(save(ring)).points.nnz
