import csv
import functools
import json
import time

import botocore.session
import pytest
import yaml
from click.testing import CliRunner

from osdsc.io import storage
from osdsc_cli.emr.aws import polling, send_once
from osdsc_cli.main import cli
from tests.fake_emr.faults import Faults
from tests.fake_emr.scripted import ScriptedNode
from tests.fake_emr.server import StandIn

SPEED = 50
EMR = {"s3": "s3://bucket/osdsc", "region": "us-east-1", "instance_type": "m5.xlarge", "idle_minutes": 10080}
# Every command opens a session of its own, and would parse botocore's service models again.
shared_loader = functools.cache(botocore.session.create_loader)


class User:
    """Someone with an AWS account, in a folder of their own."""

    def __init__(self, stand_in, folder):
        self.aws, self.folder = stand_in, folder

    def config(self, emr=None, **sections):
        config = {
            "name": "demo",
            "data": {"generate": {"kind": "blobs", "n": 300}},
            "clustering": {"n_clusters": 3},
            "emr": EMR | (emr or {}),
        }
        (self.folder / "emr.yaml").write_text(yaml.safe_dump(config | sections))

    def osdsc(self, *arguments, expect=0, **options):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False, **options)
        assert expect in (result.exit_code, None), result.output
        return result

    def run(self, *arguments, expect=0):
        return self.osdsc("run", "emr.yaml", "--out", "out", *arguments, expect=expect)

    def json(self, *arguments, expect=0):
        return json.loads(self.osdsc(*arguments, "--json", expect=expect).stdout)

    def up(self, *arguments):
        return self.osdsc("cluster", "up", "emr.yaml", *arguments).stdout.strip()

    def rows(self, folder="out"):
        with (self.folder / folder / "results.csv").open() as file:
            return list(csv.DictReader(file))

    def objects(self):
        pages = self.aws.s3.get_paginator("list_objects_v2").paginate(Bucket="bucket")
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def read(self, address):
        bucket, _, key = address.removeprefix("s3://").partition("/")
        return self.aws.s3.get_object(Bucket=bucket, Key=key)["Body"].read()

    def count(self, operation):
        return sum(call[2] == operation for call in self.aws.calls)

    @property
    def clusters(self):
        return list(self.aws.emr.clusters.values())

    @property
    def faults(self):
        return self.aws.faults

    @property
    def node(self):
        return self.aws.emr.node

    def wait_for(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "the stand-in never got there"
            time.sleep(0.02)

    def wait_for_clusters_to_end(self, seconds=120):
        self.wait_for(lambda: all(each.state.startswith("TERMINATED") for each in self.clusters), seconds)


@pytest.fixture(scope="session")
def stand_in():
    with StandIn() as server:
        yield server


@pytest.fixture
def user(stand_in, tmp_path, tmp_path_factory, monkeypatch):
    """Steps have scripted outcomes, and the command's pauses pass as quickly as the stand-in's timers."""
    stand_in.reset(ScriptedNode(stand_in.s3), Faults(speed=SPEED))
    stand_in.s3.create_bucket(Bucket="bucket")
    monkeypatch.setenv("AWS_ENDPOINT_URL", stand_in.url)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("OSDSC_OWNER", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(botocore.session, "create_loader", shared_loader)
    for module in (polling, send_once):
        monkeypatch.setattr(module, "pause", lambda seconds: time.sleep(seconds / SPEED))
    user = User(stand_in, tmp_path)
    user.config()
    yield user
    stand_in.emr.close()
    storage.use_session(None)
