"""From trials to checked requests: which clusters they need, and the step that each trial is."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from osdsc.errors import InputError
from osdsc.io import open_source, storage
from osdsc_cli.config.emr import Emr
from osdsc_cli.config.experiment import Experiment, PlannedTrial
from osdsc_cli.emr import clusters
from osdsc_cli.emr.aws.account import Account, Request
from osdsc_cli.emr.aws.owner import Owner
from osdsc_cli.emr.plan.machines import Catalog
from osdsc_cli.emr.plan.preflight import Preflight, Projection
from osdsc_cli.emr.plan.requests import STEP_SETTINGS, STEPS_PER_REQUEST, cluster_request, step_request
from osdsc_cli.emr.run.collect import RESULT
from osdsc_cli.emr.run.ledger import Launch, attempt_folder, receipt_address

TRIAL, PROBE = "trial.json", "probe.json"
# Above this, labels that the config gives no place are written by the workers, in parts, and stay on S3.
MOST_ROWS_FETCHED = 10_000_000
WHOLE_RUN_SETTINGS = ("s3", "region", "profile")


@dataclass
class PlannedLaunch:
    """A launch that is ready to be sent."""

    launch: Launch
    request: Request
    trials: list[PlannedTrial]
    labels: dict[str, str]  # By trial: where its labels go unless the config says.
    projections: list[Projection]

    def __str__(self) -> str:
        count = f"{len(self.trials)} trial" + "s" * (len(self.trials) > 1)
        return f"{count} on {self.launch.emr.machines}, at {self.launch.price}"

    @property
    def operation(self) -> str:
        return "AddJobFlowSteps" if self.launch.shared else "RunJobFlow"

    def fields(self) -> dict[str, Any]:
        return {
            "operation": self.operation,
            "request": self.request,
            "hourly": self.launch.price.hourly,
            "projected_seconds": sum(each.seconds for each in self.projections) or None,
            "recommended_workers": max((each.recommended_workers for each in self.projections), default=None),
            "width": max((each.width for each in self.projections), default=None),
            "most_seconds": sum(settings_of(planned).deadline_minutes * 60 for planned in self.trials),
        }

    def lines(self) -> list[tuple[str, str]]:
        """What a dry run shows."""
        launch, fields, span = self.launch, self.fields(), self.launch.price.span
        lines = [
            ("trials", f"{len(self.trials)}, on {launch.cluster_id or 'a cluster that ends after the last'}"),
            ("machines", launch.emr.machines),
            ("price", str(launch.price)),
            ("at most", f"{span(fields['most_seconds'])} of work, if every trial ran to its deadline"),
        ]
        if self.projections:
            projected = f"{span(fields['projected_seconds'])} of work with the default method"
            lines += [
                ("projected", f"{projected}, on {fields['width']:,} columns after projection"),
                ("recommended", f"emr.workers: {fields['recommended_workers']}"),
            ]
        return lines


def settings_of(planned: PlannedTrial) -> Emr:
    if not planned.emr:
        raise InputError("this config has no emr: section")
    return planned.emr


def check_sweep(experiment: Experiment, cluster_id: str | None) -> None:
    for key in experiment.swept_keys:
        section, _, name = key.partition(".")
        if section == "emr" and name in WHOLE_RUN_SETTINGS:
            raise InputError(f"{key} is the same for the whole run, and cannot be swept")
        if section == "emr" and cluster_id and name.partition(".")[0] not in STEP_SETTINGS:
            raise InputError(f"{key} is swept, but --cluster runs every trial on the machines of {cluster_id}")


class Planner:
    """Only reads from AWS, and not even that when `online` is false. With `probes`, jobs describe their machines."""

    def __init__(
        self, account: Account, address: str, cluster_id: str | None, *, online: bool = True, probes: bool = False
    ) -> None:
        self._probes = probes
        self._account, self._address, self._cluster_id = account, address, cluster_id
        self._owner = account.owner if online else Owner("unknown", "unknown")
        self.catalog = Catalog(account if online else None)
        self._open = cache(open_source)
        self.preflight = Preflight(account if online else None)

    def plan(self, trials: Sequence[PlannedTrial]) -> list[PlannedLaunch]:
        """Trials that need the same machines share a cluster, in groups that fit one request.

        Every step is then inside its RunJobFlow, so each cluster does its work and ends with nobody watching.
        """
        actual = clusters.machines_for(self._account, self._cluster_id, len(trials)) if self._cluster_id else {}
        groups: dict[str, list[PlannedTrial]] = {}
        for planned in trials:
            planned = planned.model_copy(update={"emr": settings_of(planned).model_copy(update=actual)})
            groups.setdefault(settings_of(planned).model_dump_json(exclude=set(STEP_SETTINGS)), []).append(planned)
        return [
            self._plan_launch(group[start : start + STEPS_PER_REQUEST])
            for group in groups.values()
            for start in range(0, len(group), STEPS_PER_REQUEST)
        ]

    def _plan_launch(self, trials: list[PlannedTrial]) -> PlannedLaunch:
        emr, run_id, token = settings_of(trials[0]), self._address.rpartition("/")[2], secrets.token_hex(4)
        worker, primary = self.catalog.nodes(emr)
        launch = Launch(
            token=token,
            name=f"osdsc {run_id} {token}",
            trials=[planned.id for planned in trials],
            emr=emr,
            price=self.catalog.price(emr),
            shared=bool(self._cluster_id),
            cluster_id=self._cluster_id,
        )
        steps, labels, projections = [], {}, []
        for planned in trials:
            trial, attempt = planned.trial, attempt_folder(self._address, launch, planned.id)
            source, own = self._open(trial.data), settings_of(planned)
            places = [emr.s3, trial.data.path or "", *(place for _, place in trial.output if place)]
            self.preflight.check_buckets(filter(storage.is_remote, places))
            self.preflight.check_trial(trial, source)
            projections.append(self.preflight.check_fit(trial, source, own, worker, primary))
            files = f"{attempt}/{TRIAL}", f"{attempt}/{RESULT}"
            options = ["--receipt", receipt_address(self._address, planned.id)]
            options += ["--probe", f"{attempt}/{PROBE}"] * self._probes
            name, region = launch.step_name(planned.id), self._account.region
            steps.append(step_request(name, *files, own, worker, primary, region, options))
            labels[planned.id] = f"{attempt}/labels" + (
                "/" if source.estimated_rows > MOST_ROWS_FETCHED else ".parquet"
            )
        if self._cluster_id:
            request = {"JobFlowId": self._cluster_id, "Steps": steps}
        else:
            request = cluster_request(launch.name, emr, self._owner, run_id=run_id, steps=steps)
            self.preflight.check_new_cluster(emr, request, self.catalog)
        return PlannedLaunch(launch, request, trials, labels, list(filter(None, projections)))
