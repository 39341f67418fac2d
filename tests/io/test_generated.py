import gzip
import hashlib
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from sklearn.datasets import _openml
from sklearn.neighbors import KNeighborsClassifier

from osdsc.io import DataSpec
from osdsc.io.storage import StorageError
from osdsc.runtime.threads import thread_pool
from tests.io.support import read

KINDS = ["uniform", "blobs", "moons", "rings", "subspaces"]


@pytest.mark.parametrize("kind", KINDS)
def test_rows_depend_on_the_seed_and_not_on_the_split(kind):
    recipe = {"kind": kind, "n": 5000, "dims": 70}
    points = read(generate=recipe, piece_bytes=200_000).points
    assert points.shape == (5000, 70)
    assert len(np.unique(points, axis=0)) == 5000
    with thread_pool(3):
        np.testing.assert_array_equal(read(generate=recipe, piece_bytes=10**6, rows=4000).points, points[:4000])
    assert not np.array_equal(read(generate=recipe | {"seed": 1}, piece_bytes=10**7).points, points)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_truth_has_the_sizes_asked_for_and_matches_the_geometry(kind):
    table = read(generate={"kind": kind, "n": 3000, "dims": 8, "sizes": [3, 2, 1]}, piece_bytes=10**6)
    assert np.bincount(table.truth).tolist() == [1500, 1000, 500]
    classifier = KNeighborsClassifier(1).fit(table.points[:2000], table.truth[:2000])
    assert classifier.score(table.points[2000:], table.truth[2000:]) > 0.95


def test_spread_and_rank():
    blob = read(generate={"kind": "blobs", "n": 4000, "centers": 1, "spread": 3}, piece_bytes=10**6).points
    np.testing.assert_allclose(blob.std(axis=0), 3, rtol=0.05)
    flat = read(generate={"kind": "subspaces", "n": 99, "dims": 9, "centers": 1, "rank": 3, "spread": 0}).points
    assert np.linalg.matrix_rank(flat - flat.mean(axis=0), tol=1e-3) == 3


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({}, "exactly one"),
        ({"path": "a", "dataset": "iris"}, "exactly one"),
        ({"path": "a", "encoding": "klingon"}, "not a text encoding"),
        ({"generate": {"kind": "blobs", "n": 9, "centers": 2, "sizes": [1]}}, "sizes"),
        ({"generate": {"kind": "moons", "n": 9, "dims": 1}}, "at least 2"),
    ],
)
def test_impossible_sections(section, message):
    with pytest.raises(ValueError, match=message):
        DataSpec(**section)


def test_relative_paths_start_at_the_given_folder(tmp_path):
    (tmp_path / "y.npy").touch()
    spec = DataSpec(path="x.npy", truth="y.npy").relative_to(tmp_path)
    assert (spec.path, spec.truth) == (str(tmp_path / "x.npy"), str(tmp_path / "y.npy"))
    remote = DataSpec(path="s3://bucket/x", truth="sepal.length")
    assert remote.relative_to(tmp_path) == remote


def test_bundled_data_sets():
    petals = read(dataset="iris", columns="petal_length,petal width")
    assert (petals.points[0].tolist(), petals.truth[0], len(petals)) == ([1.4, 0.2], "setosa", 150)
    assert read(dataset="digits", rows=500, piece_bytes=10**5).points.shape == (500, 64)


@pytest.fixture
def openml(monkeypatch, tmp_path):
    """A stand-in on loopback, to which every request of scikit-learn's client goes."""
    arff = b"@relation m\n@attribute p1 real\n@attribute p2 real\n@attribute class {3,7}\n@data\n0,255,7\n9,1,3\n"
    flags = {"is_ignore": "false", "is_row_identifier": "false", "number_of_missing_values": "0"}
    features = [
        {"index": "0", "name": "p1", "data_type": "numeric", "is_target": "false", **flags},
        {"index": "1", "name": "p2", "data_type": "numeric", "is_target": "false", **flags},
        {"index": "2", "name": "class", "data_type": "nominal", "is_target": "true", **flags},
    ]
    description = {"id": "554", "name": "m", "version": "1", "status": "active", "format": "ARFF", "file_id": "1"}
    description |= {"description": "", "url": "http://127.0.0.1/arff", "md5_checksum": hashlib.md5(arff).hexdigest()}
    sizes = [{"name": "NumberOfInstances", "value": "2"}]
    pages = {
        "data/554": json.dumps({"data_set_description": description}).encode(),
        "features/554": json.dumps({"data_features": {"feature": features}}).encode(),
        "qualities/554": json.dumps({"data_qualities": {"quality": sizes}}).encode(),
        "arff": arff,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = next((page for name, page in pages.items() if self.path.endswith(name)), None)
            pages.setdefault("asked", []).append(self.path)
            self.send_response(200 if page else 412)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(gzip.compress(page or b"")[: pages.get("cut") if page == arff else None])

    def urlopen(request):
        address = f"http://127.0.0.1:{server.server_port}{urlsplit(request.full_url).path}"
        return build_opener(ProxyHandler({})).open(address)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(_openml, "urlopen", urlopen)
        monkeypatch.setenv("OSDSC_DATA", str(tmp_path))
        yield pages
        server.shutdown()


def test_openml_is_asked_once(openml):
    for _ in range(2):
        table = read(dataset="mnist")
        assert (table.points.tolist(), table.truth.tolist()) == ([[0, 255], [9, 1]], [7, 3])
        assert sum(path.endswith("arff") for path in openml.get("asked", ["arff"])) == 1
        openml.clear()
    with pytest.raises(StorageError, match="cannot download cifar10"):
        read(dataset="cifar10")


@pytest.mark.filterwarnings("ignore:Invalid cache")
def test_a_cut_connection_says_so(openml):
    openml["cut"] = 30
    with pytest.raises(StorageError, match="the connection was cut"):
        read(dataset="mnist")
