"""What spark-submit runs: read a trial, run it, and write its result, whatever happens."""

import argparse
import contextlib
import os
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.runtime.threads import thread_pool
from osdsc.spark.executors import NONE_STARTED, Executors
from osdsc.spark.package import STAGE_PREFIX
from osdsc.spark.warm_up import warm_up
from osdsc.trials.receipt import Receipt
from osdsc.trials.result import TrialResult
from osdsc.trials.runner import OnStep, run_trial
from osdsc.trials.trial import Trial


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when the trial is done, 1 when it failed, and 2 when its input was bad."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", help="the trial's JSON: a path or an s3:// address")
    parser.add_argument("result", help="where to write the result's JSON")
    parser.add_argument("--deadline", type=float, help="seconds after which the job fails instead of running on")
    parser.add_argument("--owner", type=int, help="a process on this machine whose end is also the job's")
    parser.add_argument("--receipt", help="where to note the outputs that it saves; it then replaces no others")
    parser.add_argument("--executors", type=int, help="how many were asked for; it then records how many it had")
    parser.add_argument("--probe", help="where to describe the machines, as the job sees them")
    options = parser.parse_args(arguments)
    if options.owner:
        threading.Thread(target=_end_with, args=[options.owner], daemon=True).start()
    ending = threading.Lock()  # Never released: of the job and its watchdog, only the first may write.

    def end(result: TrialResult) -> int:
        ending.acquire()
        if result.error:
            print(result.traceback or result.error, file=sys.stderr, flush=True)
        storage.write_bytes(options.result, result.model_dump_json().encode())
        return 0 if result.status == "ok" else 2 if result.bad_input else 1

    def give_up() -> None:
        try:
            end(TrialResult.of_failure(f"the job was stopped at its deadline of {options.deadline:g} s", trial))
        finally:
            os._exit(1)  # spark-submit then stops the application, even if the main thread hangs.

    trial = None
    if options.deadline is not None:
        watchdog = threading.Timer(options.deadline, give_up)
        watchdog.daemon = True
        watchdog.start()
    try:
        trial = Trial.parse(storage.read_bytes(options.trial), options.trial)
        for address in filter(None, [options.result, *dict(trial.output).values()]):
            if storage.is_remote(address):
                _check_writable(address)
        guard = Receipt(options.receipt).enforced if options.receipt else lambda _, tell: contextlib.nullcontext(tell)
        with guard(trial.output, lambda step: print(STAGE_PREFIX + step, flush=True)) as on_step:
            result = _run(trial, on_step, options)
    except Exception as error:
        result = TrialResult.of_failure(error, trial)
    return end(result)


def _end_with(owner: int) -> None:
    """A command that is killed outright cannot stop its job, which would run on and write labels unasked."""
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(owner).wait()
    os._exit(1)


def _check_writable(address: str) -> None:
    """Find out now, and not after hours of paid work. An upload that is begun and dropped leaves no object behind."""
    from botocore.exceptions import ClientError
    from botocore.session import Session

    bucket, _, key = address.removeprefix("s3://").partition("/")
    client, place = Session().create_client("s3"), {"Bucket": bucket, "Key": key or "labels"}
    try:
        upload = client.create_multipart_upload(**place)
    except ClientError as error:
        if error.response["Error"]["Code"] not in ("AccessDenied", "NoSuchBucket"):
            raise
        raise InputError(f"the job cannot write {address}: {error.response['Error']['Message']}") from error
    with contextlib.suppress(ClientError):  # Dropping it takes a permission that the job does not otherwise need.
        client.abort_multipart_upload(**place, UploadId=upload["UploadId"])


def _run(trial: Trial, on_step: OnStep, options: argparse.Namespace) -> TrialResult:
    from pyspark import SparkContext

    # Python is idle while the JVM starts its context. Kernels compiled now are not compiled again by each worker.
    with ThreadPoolExecutor(1) as background:
        if trial.task != "score":
            background.submit(warm_up)
        context = SparkContext.getOrCreate()
    context.setLogLevel("WARN")  # MLlib runs hundreds of jobs, and would log a page for each.
    from osdsc.spark.engine import Spark, first_process

    launched = min(first_process().create_time(), time.time())
    at_first = Executors.of(context, options.executors) if options.executors else None
    can_work = not at_first or bool(at_first.hosts)  # With no executor, Spark would wait until the deadline.
    if options.probe:
        from osdsc.spark.probe import probe

        seen = probe(context, options.trial, has_executors=can_work)
        storage.write_bytes(options.probe, seen.model_dump_json().encode())
    result = TrialResult.of_failure(NONE_STARTED, trial)
    if can_work:
        with thread_pool(trial.clustering.threads):
            result = run_trial(trial, Spark(context), on_step, launched=launched)
    if at_first:
        at_first.still_in(context).add_to(result)
    return result
