"""Serve the stand-in until it is interrupted: python -m tests.fake_emr --port 4566"""

import argparse
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from osdsc_cli.emr.plan.package import ACCOUNT_TEMPLATE, bootstrap_file
from tests.fake_emr import network
from tests.fake_emr.faults import NO_CAPACITY, Faults
from tests.fake_emr.node import RealNode
from tests.fake_emr.server import StandIn
from tests.fake_emr.stack import Stack

parser = argparse.ArgumentParser(prog="python -m tests.fake_emr", description="A stand-in for AWS on 127.0.0.1.")
parser.add_argument("--port", type=int, default=0, help="default: any free port")
parser.add_argument("--bucket", action="append", default=[], help="create this bucket")
parser.add_argument("--log-delay", type=float, default=0, metavar="SECONDS", help="deliver logs to S3 this late")
parser.add_argument("--no-capacity", action="store_true", help="fail every cluster as it starts")
parser.add_argument("--throttle", action="append", default=[], metavar="OPERATION", help="throttle one such call")
parser.add_argument("--lose-reply", action="append", default=[], metavar="OPERATION", help="drop one such reply")
options = parser.parse_args()

faults = Faults(
    log_delay=options.log_delay,
    start_failure=NO_CAPACITY if options.no_capacity else None,
    errors=[(operation, "ThrottlingException") for operation in options.throttle],
    lost_replies=options.lose_reply,
)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with tempfile.TemporaryDirectory(prefix="fake-emr-") as folder, StandIn(options.port) as stand_in:
    stand_in.reset(RealNode(Path(folder), stand_in), faults)
    for bucket in options.bucket:
        stand_in.s3.create_bucket(Bucket=bucket)
    network.tag_default_network(stand_in.client("ec2"), False)  # As in a new account.
    print("#", Stack(stand_in, bootstrap_file(ACCOUNT_TEMPLATE).decode()).config_line)
    print("export", *(f"{name}={value}" for name, value in stand_in.environment.items()), flush=True)
    with suppress(KeyboardInterrupt):
        signal.pause()
