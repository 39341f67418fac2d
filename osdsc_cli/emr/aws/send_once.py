"""Starting a cluster or steps exactly once, through an API that has no idempotency token."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from osdsc_cli.console import warn
from osdsc_cli.emr.aws.account import Account, Request
from osdsc_cli.emr.aws.describe import list_steps
from osdsc_cli.emr.aws.errors import AwsError, LoginExpired, Refused, Throttled
from osdsc_cli.emr.aws.polling import pause

ATTEMPTS = 8
LOOKUP_PAUSES = (1, 2, 4, 8, 15, 30)
# A request has taken effect by now, or never will: this covers the wait for a reply and the look-ups that follow it.
DOUBT_SECONDS = 180
# Allows for a local clock that is ahead. AWS refuses the requests of one that is further off.
CLOCK_SLACK_SECONDS = 900


def find_cluster(account: Account, name: str, sent: float) -> str | None:
    since = datetime.fromtimestamp(sent - CLOCK_SLACK_SECONDS, UTC)
    clusters = account.items("emr", "ListClusters", "Clusters", CreatedAfter=since)
    return next((cluster["Id"] for cluster in clusters if cluster["Name"] == name), None)


def send_once(account: Account, request: Request, note: Callable[[float | None], None] = lambda sent: None) -> str:
    """Send RunJobFlow or AddJobFlowSteps, whose names must be unique, and return the cluster's id.

    `note` is given the time before each sending, and None once it is known that the sending did nothing.
    """
    adds_steps = "JobFlowId" in request
    operation = "AddJobFlowSteps" if adds_steps else "RunJobFlow"

    def find() -> str | None:
        if adds_steps:
            found = request["Steps"][0]["Name"] in list_steps(account, request["JobFlowId"])
            return request["JobFlowId"] if found else None
        return find_cluster(account, request["Name"], sent)

    for attempt in range(ATTEMPTS):
        note(sent := time.time())
        try:
            return (request | account.call("emr", operation, **request))["JobFlowId"]
        except LoginExpired:
            raise
        except Refused:
            note(None)
            raise
        except Throttled as error:
            failure: AwsError = error
            note(None)
            pause(min(2**attempt, 30))
        except AwsError as error:
            failure = error
            warn(f"{error}; checking whether it took effect")
            for seconds in LOOKUP_PAUSES:
                pause(seconds)
                if cluster_id := find():
                    return cluster_id
            note(None)
    raise failure
