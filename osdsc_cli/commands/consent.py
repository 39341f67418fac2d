"""Asking before money is spent, or a cluster ended."""

import sys

import click

from osdsc.errors import InputError
from osdsc_cli.emr.aws.describe import ClusterStatus
from osdsc_cli.emr.aws.owner import OWNER_TAG

yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


def confirm(question: str, otherwise: str) -> None:
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise InputError(otherwise + ("" if sys.stdin.isatty() else ": --yes goes ahead unasked")) from None


def not_yours(cluster: ClusterStatus) -> str:
    return f"{cluster.id} ({cluster.name}) was started as {cluster.tags.get(OWNER_TAG)} and may be someone else's"
