"""`osdsc cluster`: long-lived clusters, and setting up and checking an account."""

import secrets
import time
from pathlib import Path
from typing import Any

import click

from osdsc.errors import InputError
from osdsc.runtime.wording import dollars
from osdsc_cli.commands.consent import confirm, not_yours, yes_option
from osdsc_cli.commands.options import json_option, profile_option, set_option
from osdsc_cli.config.emr import Emr
from osdsc_cli.config.yaml_tree import Node, entries_of, locate, read_yaml, validate, with_value
from osdsc_cli.console import complain, print_json, print_table, say, warn
from osdsc_cli.emr import clusters
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.describe import ClusterStatus
from osdsc_cli.emr.aws.owner import OWNER_TAG
from osdsc_cli.emr.aws.send_once import send_once
from osdsc_cli.emr.plan.machines import Catalog
from osdsc_cli.emr.plan.package import ACCOUNT_TEMPLATE, REQUIREMENTS, bootstrap_file
from osdsc_cli.emr.plan.preflight import Preflight
from osdsc_cli.emr.plan.requests import RUN_TAG, cluster_request
from osdsc_cli.emr.run.staging import upload_package
from osdsc_cli.exit_codes import FAILED

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the region, profile and prices from a config.",
)
region_option = click.option("--region", metavar="NAME", help="AWS region. [default: the config's, or the profile's]")


def _emr_section(config: Path, overrides: dict[str, Node]) -> Emr:
    """The rest of the config is not read: a cluster needs no data."""
    if not (section := entries_of(read_yaml(config), "").get("emr")):
        raise InputError(f"{config} has no emr: section")
    for key, node in overrides.items():
        if not key.startswith("emr."):
            raise InputError(f"--set {key}: a cluster takes only emr. keys")
        section = with_value(section, locate(Emr, key.removeprefix("emr."), node.where)[0], node)
    return validate(Emr, section)


def _searched_account(config: Path | None, region: str | None, profile: str | None) -> Account:
    if config:
        emr = _emr_section(config, {})
        region, profile = region or emr.region, profile or emr.profile
    account = Account(region, profile)
    say(f"searching {account}")
    return account


@click.group()
def cluster() -> None:
    """Check an AWS account. Start, list and end long-lived EMR clusters, which spare each run the wait for machines.

    \b
      osdsc cluster check emr.yaml
      id=$(osdsc cluster up emr.yaml)
      osdsc run emr.yaml --cluster $id
      osdsc cluster down $id --config emr.yaml
    """


@cluster.command()
@click.argument("config", type=click.Path(path_type=Path))
@set_option("A key of the emr section, such as emr.workers=8. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Print the price, and with --json the request. Change nothing.")
@click.option("--detach", is_flag=True, help="Return at once. Runs can be queued while the cluster starts.")
@json_option
def up(config: Path, settings: dict[str, Node], dry_run: bool, detach: bool, as_json: bool) -> None:
    """Start the cluster that CONFIG describes, and print its id. It ends itself after emr.idle_minutes of no work."""
    emr = _emr_section(config, settings)
    account = Account(emr.region, emr.profile)
    say(f"{account}, as {account.caller}")
    catalog, preflight = Catalog(account), Preflight(account)
    catalog.nodes(emr)
    price = catalog.price(emr)
    request = cluster_request(f"{clusters.LONG_LIVED} {secrets.token_hex(4)}", emr, account.owner)
    preflight.check_buckets([emr.s3])
    preflight.check_new_cluster(emr, request, catalog)
    preflight.conclude()
    terms = f"{emr.machines} at {price}; it ends after {emr.idle_minutes} idle minutes"
    if dry_run:
        if as_json:
            print_json({"request": request, "hourly": price.hourly})
        else:
            click.echo(terms)
        return

    upload_package(account, emr.s3)
    place = f"--region {account.region}" + (f" --profile {emr.profile}" if emr.profile else "")
    cluster_id = None
    try:
        cluster_id = send_once(account, request)
        if as_json:
            print_json({"cluster": cluster_id, "region": account.region, "hourly": price.hourly})
        else:
            click.echo(cluster_id)
        say(f"{cluster_id}: {terms}\nTo end it sooner: osdsc cluster down {cluster_id} {place}")
        if not detach:
            clusters.wait_until_ready(account, cluster_id, emr)
    except KeyboardInterrupt:
        check = f"osdsc cluster down {cluster_id} {place}" if cluster_id else f"osdsc cluster list {place}"
        warn(f"{cluster_id or 'the cluster may have been started, and then'} carries on until it idles: {check}")
        raise


@cluster.command("list")
@config_option
@region_option
@profile_option
@json_option
def list_(config: Path | None, region: str | None, profile: str | None, as_json: bool) -> None:
    """List the live clusters that osdsc started, for anyone, with an estimate of what each has cost so far."""
    account = _searched_account(config, region, profile)
    catalog, prices = Catalog(account), _emr_section(config, {}).prices if config else {}

    def fields(each: ClusterStatus) -> dict[str, Any]:
        price = clusters.price_of(account, each, catalog, prices)
        return {
            "cluster": each.id,
            "state": each.state.lower(),
            "minutes": round((time.time() - each.created) / 60),
            "hourly": price.hourly,
            "cost": price.of(each.billed_seconds),
            "run": each.tags.get(RUN_TAG),
            "mine": account.owner.owns(each.tags),
            "owner": each.tags[OWNER_TAG],
        }

    rows = [fields(each) for each in clusters.live_clusters(account)]
    if as_json:
        print_json({"account": account.id, "region": account.region, "clusters": rows})
    elif rows:
        print_table([list(map(_cell, row.values())) for row in rows], header=list(rows[0]))
    else:
        say("no cluster that osdsc started is running")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return dollars(value) if isinstance(value, float) else "-" if value is None else value


@cluster.command()
@click.argument("cluster_id", metavar="[ID]", required=False)
@click.option("--all", "all_mine", is_flag=True, help="Every cluster that osdsc started for you.")
@yes_option
@config_option
@region_option
@profile_option
@json_option
def down(
    cluster_id: str | None,
    all_mine: bool,
    yes: bool,
    config: Path | None,
    region: str | None,
    profile: str | None,
    as_json: bool,
) -> None:
    """End a cluster that osdsc started, and any run on it. It asks first if that may be someone else's."""
    if bool(cluster_id) == all_mine:
        raise click.UsageError("give either a cluster's ID or --all")
    account = _searched_account(config, region, profile)
    if cluster_id:
        named = clusters.osdsc_cluster(account, cluster_id)
        chosen = [cluster_id] if named.alive else []
        question = "" if account.owner.owns(named.tags) else f"{not_yours(named)}. End it?"
    else:
        chosen = []
        for each in clusters.live_clusters(account):
            if account.owner.owns(each.tags):
                chosen.append(each.id)
                say(f"{each.id} ({each.name}) is {each.state.lower()}")
            else:
                say(f"{not_yours(each)}, so it is left. If it is yours: osdsc cluster down {each.id}")
        question = f"End {', '.join(chosen)}?"
    if chosen and question and not yes:
        confirm(question, "no cluster was ended")
    clusters.terminate(account, chosen)
    if as_json:
        print_json({"account": account.id, "region": account.region, "terminated": chosen})
    else:
        click.echo("\n".join(f"{each} is terminating" for each in chosen) or "nothing to end")


@cluster.command()
@click.argument("config", type=click.Path(path_type=Path))
@set_option("A key of the emr section, such as emr.spot=true. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Print the price, and change nothing.")
@yes_option
@json_option
@click.pass_context
def check(
    context: click.Context, config: Path, settings: dict[str, Node], dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Try CONFIG's account, network and machines with the smallest real run, and say what works.

    It shows its price and asks first, and always ends its cluster. The exit code is 1 if anything failed.
    """
    from osdsc_cli.emr.check.assumptions import ASSUMPTIONS
    from osdsc_cli.emr.check.trial_run import TrialRun
    from osdsc_cli.emr.run.launch import cost_line, run_fields

    emr = _emr_section(config, settings)
    account = Account(emr.region, emr.profile)
    say(f"{account}, as {account.caller}")
    trial_run = TrialRun(account, emr)
    if dry_run:
        if as_json:
            print_json(trial_run.plan.fields() | {"most_seconds": trial_run.most_seconds})
        else:
            click.echo(trial_run.terms)
        return
    say(trial_run.terms)
    if not yes:
        confirm("Start it?", "nothing was started")

    evidence, watcher = trial_run.run(), trial_run.watcher
    verdicts = {name: judge(evidence) for name, judge in ASSUMPTIONS.items()}
    failed = any(verdict.status == "failed" for verdict in verdicts.values())
    if as_json:
        rows = [{"assumption": name, **verdict._asdict()} for name, verdict in verdicts.items()]
        status = "failed" if failed else "ok"
        print_json({"status": status, **run_fields(watcher), "cost": watcher.cost, "assumptions": rows})
    else:
        print_table([(verdict.status, name, verdict.detail) for name, verdict in verdicts.items()])
    if evidence.result and evidence.result.error:
        complain(evidence.result.error)
    say(f"No cluster of this check is left running. Its estimated cost: {cost_line(watcher)}")
    context.exit(FAILED if failed else 0)


@cluster.command()
def template() -> None:
    """Print a CloudFormation template for the bucket, network and roles that runs need."""
    click.echo(bootstrap_file(ACCOUNT_TEMPLATE), nl=False)


@cluster.command()
def requirements() -> None:
    """Print the packages that each node installs, to fill an emr.wheels folder."""
    click.echo(bootstrap_file(REQUIREMENTS), nl=False)
