import gzip
import io
from types import SimpleNamespace

import botocore.session
import numpy as np
import pandas as pd
import pytest
from botocore.awsrequest import AWSResponse
from moto.server import ThreadedMotoServer

from osdsc.errors import InputError
from osdsc.io import read_labels, storage, write_labels
from tests.io.support import read

POINTS = np.random.default_rng(0).normal(size=(50, 3))
FRAME = pd.DataFrame(POINTS, columns=list("abc"))


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(autouse=True)
def bucket(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    botocore.session.Session().create_client("s3").create_bucket(Bucket="points")
    storage.use_session(None)
    yield
    storage.use_session(None)


def saved(write, *arrays, **named):
    write(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


FILES = {
    "a.npy": saved(np.save, POINTS),
    "fortran.npy": saved(np.save, np.asfortranarray(POINTS)),
    "a.npz": saved(np.savez_compressed, X=POINTS),
    "a b+é.csv": FRAME.to_csv(index=False).encode(),
    "a.csv.gz": gzip.compress(FRAME.to_csv(index=False).encode()),
    "a.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_files(name):
    storage.write_bytes(f"s3://points/files/{name}", FILES[name])
    np.testing.assert_array_equal(read(f"s3://points/files/{name}", piece_bytes=900).points, POINTS)


@pytest.mark.parametrize("pattern", ["parts", "parts/", "parts/*.parquet", "par*", "parts/**/*.parquet"])
def test_folders_and_globs(pattern):
    storage.write_bytes("s3://points/parts/0.parquet", FRAME[:0].to_parquet())
    storage.write_bytes("s3://points/parts/2.parquet", FRAME[:20].to_parquet(index=False))
    storage.write_bytes("s3://points/parts/10.parquet", FRAME[20:].to_parquet(index=False))
    storage.write_bytes("s3://points/parts/_SUCCESS", b"")
    np.testing.assert_array_equal(read(f"s3://points/{pattern}", piece_bytes=900).points, POINTS)


@pytest.mark.parametrize("name", ["l.npy", "l.csv", "l.parquet", "labels/"])
def test_labels(name):
    table, labels = read(generate={"kind": "moons", "n": 50}), np.arange(50) % 3
    write_labels(f"s3://points/out/{name}", labels, table)
    np.testing.assert_array_equal(read_labels(f"s3://points/out/{name}", table), labels)


def test_an_interrupted_write_leaves_what_was_there():
    storage.write_bytes("s3://points/kept", b"earlier")
    with pytest.raises(KeyboardInterrupt), storage.replacing("s3://points/kept") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert storage.read_bytes("s3://points/kept") == b"earlier"


def test_what_is_missing_is_bad_input():
    for uri in ("s3://points/none.csv", "s3://no-bucket/a.csv"):
        with pytest.raises(InputError, match=uri):
            read(uri)
    with pytest.raises(InputError, match="no-bucket"):
        storage.write_bytes("s3://no-bucket/a", b"1")


def test_a_profile_gives_the_credentials_and_endpoint(endpoint, tmp_path, monkeypatch):
    config = tmp_path / "config"
    config.write_text(
        f"[profile lab]\naws_access_key_id = lab\naws_secret_access_key = lab\nendpoint_url = {endpoint}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match="no AWS credentials"):
        storage.filesystem("s3://points/a")
    storage.use_session(botocore.session.Session(profile="lab"))
    storage.write_bytes("s3://points/by-profile", b"1")
    assert storage.read_bytes("s3://points/by-profile") == b"1"


def test_a_bucket_in_another_region_is_found_even_when_listing_it_is_denied(monkeypatch):
    def deny(**request):
        return AWSResponse("", 403, {"x-amz-bucket-region": "eu-north-1"}, SimpleNamespace(stream=lambda: [b""]))

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    session = botocore.session.Session()
    session.register("before-send", deny)  # Answers in place of the network.
    storage.use_session(session)
    assert storage.filesystem("s3://elsewhere/a")[0].region == "eu-north-1"
