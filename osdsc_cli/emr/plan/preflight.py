"""Everything that can be checked before a machine is billed."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from osdsc.errors import InputError
from osdsc.io import Source, storage
from osdsc.io.class_files import COMPLETE, PART
from osdsc.io.sample import spread_sample
from osdsc.settings import Clustering
from osdsc.spark import sizing, support
from osdsc.trials.trial import Trial
from osdsc_cli.config.emr import Emr
from osdsc_cli.console import say, warn
from osdsc_cli.emr.aws.account import Account, Request, split
from osdsc_cli.emr.aws.errors import Denied, Refused
from osdsc_cli.emr.plan.machines import Catalog
from osdsc_cli.emr.plan.network import USE_THE_STACK, groups_of, network_problem
from osdsc_cli.emr.plan.package import pins

SETUP = "`osdsc cluster template` prints a CloudFormation template that creates one"

SAMPLE_ROWS = 4096
_DEFAULT_VPC = "of the default VPC"


class Projection(NamedTuple):
    """What the sizing model expects of one trial."""

    seconds: float
    recommended_workers: int
    width: int  # The columns after projection.


class Preflight:
    """Gathers every problem, so that one round of fixes is enough. Without an account, AWS is not asked."""

    def __init__(self, account: Account | None) -> None:
        self._account = account
        self._asked: set[tuple[object, ...]] = set()
        self._problems: dict[str, None] = {}
        self._sample, self._widths = cache(spread_sample), dict[tuple[object, ...], int]()

    def conclude(self) -> None:
        if self._problems:
            raise InputError("\n".join(self._problems))

    def check_buckets(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            self._ask(_bucket, split(address)["Bucket"])

    def check_new_cluster(self, emr: Emr, request: Request, catalog: Catalog) -> None:
        """The roles and the network are read from the request, where emr.run_job_flow may have changed them."""
        role, instances = request["ServiceRole"], request["Instances"]
        self._ask(_service_role, role)
        self._ask(_instance_profile, request["JobFlowRole"])
        subnet, makes_groups = instances.get("Ec2SubnetId"), "EmrManagedMasterSecurityGroup" not in instances
        if not self._account and not subnet and self._is_new("no subnet"):
            warn(f"with no emr.subnet, the cluster starts only if the default VPC is tagged for EMR: {USE_THE_STACK}")
        self._ask(_subnet, subnet or _DEFAULT_VPC, groups_of(instances), makes_groups, role)
        if emr.security_configuration:
            self._ask(_security_configuration, emr.security_configuration)
        if emr.wheels:
            is_arm = catalog.machine(emr.instance_type, emr.release).is_arm
            self._ask(_wheels, emr.wheels, "aarch64" if is_arm else "x86_64")

    def check_trial(self, trial: Trial, source: Source) -> None:
        """What the job would refuse as soon as it started."""
        # These import numba, which `osdsc cluster` has no use for.
        from osdsc.io.formats.edges import PIECE_EDGES, EdgeList
        from osdsc.model import Model
        from osdsc.trials.in_process import load_previous, open_for_model

        support.check_trial(trial, source)
        if source.truth_file and self._is_new(source.truth_file):
            folder, _, name = storage.find(source.truth_file)[0].uri.rpartition("/")
            if PART.fullmatch(name) and not storage.exists(storage.join(folder, COMPLETE)):
                raise InputError(f"{folder} holds the labels of a run that did not finish")
        if isinstance(edges := source.reader, EdgeList) and self._is_new(trial.data):
            if edges.n_edges > PIECE_EDGES:
                edges.check_head()
            else:  # Only the whole graph shows whether it holds distances, and whether its truth matches.
                source.read()
        if trial.previous and self._is_new(trial.previous, trial.data):
            load_previous(trial, source)
        if trial.model:
            if trial.data.graph or not self._is_new(trial.model, trial.data):
                return
            open_for_model(trial.data, Model.load(trial.model))
        elif support.is_distributed(trial, source):
            # The rows of a text file are only estimated, so where k comes close they are counted.
            fewest_rows = trial.clustering.fewest_clusters * trial.clustering.min_cluster_size
            if 2 * fewest_rows > source.estimated_rows:
                trial.clustering.check_row_count(source.pieces()[-1].stop)

    def check_fit(
        self, trial: Trial, source: Source, emr: Emr, worker: sizing.Node, primary: sizing.Node
    ) -> Projection | None:
        """Whether a trial fits these machines and its deadline. Only dense rows get a projection."""
        from osdsc.io.formats.edges import EdgeList

        if isinstance(edges := source.reader, EdgeList):
            disk, held = 0, edges.needed_bytes
            if support.edge_list(trial, source):  # An embedding needs every edge on the driver, from both its ends.
                disk = sizing.strip_bytes(edges.n_edges)
                held = 2 * edges.n_edges * sizing.SOLVE_BYTES_PER_COARSE_EDGE if trial.output.embedding else 0
            problems = *sizing.disk_problems(disk, worker, emr.workers), *sizing.driver_problems(held, primary)
            self._problems |= dict.fromkeys(problems)
            return None
        if trial.task != "fit":
            return None
        settings, n_rows, on_driver = trial.clustering, source.estimated_rows, not support.is_distributed(trial, source)
        n_clusters = settings.most_clusters
        width = source.n_features if on_driver or source.is_sparse else self._width(source, settings)
        workload = sizing.Workload(n_rows, source.n_features, n_clusters, settings.neighbor_count(n_rows), width)
        heap = emr.driver_memory_gib or int(sizing.cluster_conf(primary, 1)["spark.driver.memory"][:-1]) / 1024
        if settings.solver == "svd" and (gib := sizing.svd_heap_bytes(n_rows, n_clusters) / 2**30) > heap:
            self._problems[f"the SVD needs about {gib:,.0f} GiB of heap: raise emr.driver_memory_gib"] = None
        if on_driver or settings.coarsen == "driver" or trial.output.embedding:
            held = sizing.solve_bytes(n_rows, workload.n_neighbors)
            self._problems |= dict.fromkeys(sizing.driver_problems(held, primary))
        if on_driver:
            return None
        if support.works_sparse(source):
            disk, held = sizing.sparse_bytes(workload, source.row_bytes), n_rows * sizing.DRIVER_BYTES_PER_NODE
            problems = *sizing.disk_problems(disk, worker, emr.workers), *sizing.driver_problems(held, primary)
            self._problems |= dict.fromkeys(problems)
            return None
        self._problems |= dict.fromkeys(sizing.planning_problems(workload, primary))
        workload = workload._replace(always_coarsens=settings.coarsen == "spark")
        estimate, workers = sizing.estimate(workload, worker, emr.workers), sizing.recommend_workers(workload, worker)
        advice = f"the sizing model recommends emr.workers: {workers}"
        self._problems |= {f"{problem} ({advice})": None for problem in estimate.problems}
        # A deadline that the user chose outranks a projection.
        if estimate.seconds > emr.deadline_minutes * 60 and "deadline_minutes" not in emr.model_fields_set:
            late = f"a trial would need about {estimate.seconds / 60:,.0f} minutes, which is past its deadline"
            self._problems[f"{late}: set emr.deadline_minutes, or add workers ({advice})"] = None
        return Projection(estimate.seconds, workers, width)

    def _width(self, source: Source, settings: Clustering) -> int:
        """The columns that the job's projection will keep. Those of real embeddings range from a few to all."""
        from osdsc.features.feature_map import fit_feature_map

        key = source, settings.project, settings.metric, settings.scale, settings.n_clusters
        if key not in self._widths:
            self._widths[key] = source.n_features
            enough = min(SAMPLE_ROWS, source.estimated_rows) / 2  # Fewer rows would seem to span fewer columns.
            if settings.project != "none" and len(sample := self._sample(source, SAMPLE_ROWS)) > enough:
                self._widths[key] = fit_feature_map(sample, settings, source.columns).width(source.n_features)
        return self._widths[key]

    def _is_new(self, *question: object) -> bool:
        is_new = question not in self._asked
        self._asked.add(question)
        return is_new

    def _ask(self, check: Callable[..., str | None], name: str, *details: Any) -> None:
        if not self._account or not self._is_new(check, name, *details):
            return
        subject = f"the {check.__name__.strip('_').replace('_', ' ')} {name}"
        try:
            problem = check(self._account, name, *details)
        except Denied as denial:
            say(f"skipped the check of {subject}: {denial}")
        except Refused as refusal:
            missing = re.search(r"NoSuch|SubnetID.NotFound|404", refusal.code)
            self._problems[f"{subject} does not exist: {SETUP}" if missing else f"{subject}: {refusal}"] = None
        else:
            self._problems |= {problem: None} if problem else {}


def _bucket(account: Account, name: str) -> None:
    headers = account.call("s3", "HeadBucket", Bucket=name)["ResponseMetadata"]["HTTPHeaders"]
    if (region := headers.get("x-amz-bucket-region", account.region)) != account.region:
        warn(f"the bucket {name} is in {region} and the cluster in {account.region}: AWS bills the transfer")


def _service_role(account: Account, name: str) -> None:
    account.call("iam", "GetRole", RoleName=name.rpartition("/")[2])


def _instance_profile(account: Account, name: str) -> None:
    account.call("iam", "GetInstanceProfile", InstanceProfileName=name.rpartition("/")[2])


def _security_configuration(account: Account, name: str) -> None:
    account.call("emr", "DescribeSecurityConfiguration", Name=name)


def _subnet(account: Account, subnet: str, *details: Any) -> str | None:
    return network_problem(account, None if subnet == _DEFAULT_VPC else subnet, *details)


def _wheels(account: Account, folder: str, processor: str) -> str | None:
    def plain(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name.lower())

    installable = rf"(annoy-.*\.tar\.gz|.*-(none-any|(cp311|abi3)-manylinux.*_{processor})\.whl)"
    names = (address.removeprefix(f"{folder}/") for address in account.sizes(f"{folder}/"))
    files = [plain(name) for name in names if re.fullmatch(installable, name)]
    wanted = {f"{name}=={version}": plain(f"{name}-{version}-") for name, version in pins().items()}
    missing = [pin for pin, start in wanted.items() if not any(file.startswith(start) for file in files)]
    problem = f"{folder} lacks {', '.join(missing)} for Python 3.11 on {processor} Linux"
    return f"{problem}: `osdsc cluster requirements` lists the pins" if missing else None
