"""Requests to EMR, as data. Nothing here talks to AWS, so a dry run shows exactly what a real one sends."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import botocore.session
from botocore.validate import ParamValidator

from osdsc.errors import InputError
from osdsc.spark.executors import WAIT_CONF
from osdsc.spark.package import submit_arguments
from osdsc.spark.sizing import Node, cluster_conf
from osdsc_cli.config.emr import Emr
from osdsc_cli.emr.aws.account import Request
from osdsc_cli.emr.aws.owner import Owner
from osdsc_cli.emr.plan.package import BOOTSTRAP_SCRIPT, environment_id, package_address

RUN_TAG, ENVIRONMENT_TAG = "osdsc:run", "osdsc:environment"
MANAGED_POLICY_TAG = "for-use-with-amazon-emr-managed-policies"
STEPS_PER_REQUEST = 100
ACTIVE_STEPS_PER_CLUSTER = 256
CHARACTERS_PER_STEP = 10_240
LARGEST_VOLUME_GIB = 1024
MOST_EXECUTOR_CORES = 128  # What YARN gives one container on EMR.
NODE_FOLDER = "/opt/osdsc"
# EMR ends an idle cluster cleanly, with its last logs. Its primary node steps in this much later.
IDLE_GRACE_SECONDS = 600
# The job stops itself at its deadline and says where it was. `timeout` comes this much later, for one that hangs.
GRACE_SECONDS = 120
# The settings that a step carries. Trials that differ in any other need clusters of their own.
STEP_SETTINGS = frozenset(
    {"deadline_minutes", "executors", "executor_cores", "executor_memory_gib", "driver_memory_gib", "spark_conf"}
)


def cluster_request(
    name: str, emr: Emr, owner: Owner, *, run_id: str = "", steps: list[Request] | None = None
) -> Request:
    """RunJobFlow. With steps, the cluster ends after the last; without, it waits for some until it has idled."""
    package = package_address(emr.s3)
    limits = math.ceil(emr.start_minutes * 60), emr.idle_minutes * 60 + IDLE_GRACE_SECONDS
    arguments = [NODE_FOLDER, package, *map(str, limits), *filter(None, [emr.wheels])]
    tags = {MANAGED_POLICY_TAG: "true", **emr.tags, **owner.tags, ENVIRONMENT_TAG: environment_id()}
    groups = emr.security_groups
    instances = {
        "InstanceGroups": _instance_groups(emr),
        "KeepJobFlowAliveWhenNoSteps": not steps,
        "TerminationProtected": False,
        "Ec2SubnetId": emr.subnet,
        "EmrManagedMasterSecurityGroup": groups and groups.primary,
        "EmrManagedSlaveSecurityGroup": groups and groups.workers,
        "ServiceAccessSecurityGroup": groups and groups.service_access,
    }
    request = {
        "Name": name,
        "ReleaseLabel": emr.release,
        "Applications": [{"Name": "Spark"}],
        "LogUri": f"{emr.s3}/logs/",
        "ServiceRole": emr.service_role,
        "JobFlowRole": emr.instance_profile,
        "SecurityConfiguration": emr.security_configuration,
        "Instances": _given(instances),
        "Configurations": [{"Classification": "yarn-site", "Properties": _yarn_site(emr)}],
        "AutoTerminationPolicy": {"IdleTimeout": emr.idle_minutes * 60},
        "BootstrapActions": [
            {"Name": "osdsc", "ScriptBootstrapAction": {"Path": f"{package}/{BOOTSTRAP_SCRIPT}", "Args": arguments}}
        ],
        "Tags": [{"Key": key, "Value": value} for key, value in _given(tags | {RUN_TAG: run_id or None}).items()],
        "Steps": steps,
    }
    request = _merged(_given(request), emr.run_job_flow)
    report = ParamValidator().validate(request, _cluster_shape())
    if report.has_errors():
        raise InputError(f"emr.run_job_flow: {report.generate_report()}")
    return request


def step_request(
    name: str,
    trial: str,
    result: str,
    emr: Emr,
    worker: Node,
    primary: Node,
    region: str,
    job_options: Sequence[str] = (),
) -> Request:
    """One trial. In client mode the driver has the primary node to itself, and the job ends when it does."""
    environment = {
        "OSDSC_KERNEL_CACHE": f"{NODE_FOLDER}/kernels",
        "AWS_DEFAULT_REGION": region,
        # A node's Python workers all ask for its credentials at once, and botocore gives up after one try of a second.
        "AWS_METADATA_SERVICE_NUM_ATTEMPTS": "10",
        "AWS_METADATA_SERVICE_TIMEOUT": "5",
    }
    deadline, conf = emr.deadline_minutes * 60, spark_conf(emr, worker, primary)
    python = conf.get("spark.pyspark.python", f"{NODE_FOLDER}/venv/bin/python")
    submit = submit_arguments(
        package_address(emr.s3),
        trial,
        result,
        master="yarn",
        python=python,
        conf={f"spark.executorEnv.{name}": value for name, value in environment.items()}
        | {"spark.pyspark.driver.python": python}  # A value of EMR's would outrank spark.pyspark.python.
        | conf,
        deadline_seconds=deadline,
    )
    if conf["spark.dynamicAllocation.enabled"] == "false":
        submit += ["--executors", conf["spark.executor.instances"]]
    command = [
        *("env", *(f"{name}={value}" for name, value in environment.items())),
        *("timeout", "--kill-after=30", str(math.ceil(deadline + GRACE_SECONDS))),
        *("spark-submit", *submit, *job_options),
    ]
    jar = "command-runner.jar"
    if (length := len(jar + "".join(command))) > CHARACTERS_PER_STEP:
        raise InputError(
            f"a step has {length:,} characters and EMR allows {CHARACTERS_PER_STEP:,}: trim emr.spark_conf"
        )
    return {"Name": name, "ActionOnFailure": "CONTINUE", "HadoopJarStep": {"Jar": jar, "Args": command}}


def spark_conf(emr: Emr, worker: Node, primary: Node) -> dict[str, str]:
    """The sizing model's settings for these machines, then the user's."""
    conf = cluster_conf(worker, emr.workers)
    heap, overhead = (int(conf[f"spark.executor.{part}"].rstrip("m")) for part in ("memory", "memoryOverhead"))
    node_mib, node_slots = heap + overhead, int(conf["spark.executor.cores"])

    # Whichever of the three is given decides how a worker is divided, and the others follow.
    asked_mib = emr.executor_memory_gib and int(emr.executor_memory_gib * 1024)
    if emr.executors:
        per_worker = math.ceil(emr.executors / emr.workers)
    else:
        fits = [node_slots // emr.executor_cores] if emr.executor_cores else []
        fits += [node_slots, node_mib // asked_mib] if asked_mib else []
        per_worker = max(1, min(fits, default=math.ceil(node_slots / MOST_EXECUTOR_CORES)))
    executors = emr.executors or per_worker * emr.workers
    cores = emr.executor_cores or min(max(1, node_slots // per_worker), MOST_EXECUTOR_CORES)
    mib = asked_mib or node_mib // per_worker // 32 * 32
    if per_worker * cores > worker.cores or per_worker * mib > node_mib or mib < 1024:
        raise InputError(
            f"{per_worker} executors of {cores} cores and {mib / 1024:.1f} GiB each do not fit a worker: "
            f"{emr.instance_type} has {worker.cores} cores and {node_mib / 1024:.1f} GiB for them, and each needs 1 GiB"
        )
    heap = max(512, heap * mib // node_mib)

    driver = cluster_conf(primary, emr.workers)["spark.driver.memory"]
    if emr.driver_memory_gib:
        if not 512 <= emr.driver_memory_gib * 1024 <= primary.memory_mib:
            raise InputError(f"emr.driver_memory_gib must be between 0.5 and {primary.memory_mib / 1024:.1f} here")
        driver = f"{int(emr.driver_memory_gib * 1024)}m"
    return conf | {
        **WAIT_CONF,
        "spark.yarn.heterogeneousExecutors.enabled": "false",  # Or EMR takes the sizes below for minimums.
        "spark.executor.instances": str(executors),
        "spark.executor.cores": str(cores),
        "spark.executor.memory": f"{heap}m",
        "spark.executor.memoryOverhead": f"{mib - heap}m",
        "spark.default.parallelism": str(executors * cores),
        "spark.driver.memory": driver,
        **{name: str(value).lower() if isinstance(value, bool) else value for name, value in emr.spark_conf.items()},
    }


def _instance_groups(emr: Emr) -> list[Request]:
    def group(role: str, instance_type: str, count: int, *, spot: bool = False) -> Request:
        return {
            "InstanceRole": role,
            "InstanceType": instance_type,
            "InstanceCount": count,
            "Market": "SPOT" if spot else "ON_DEMAND",
            **({"EbsConfiguration": {"EbsBlockDeviceConfigs": [_volumes(emr.ebs_gib)]}} if emr.ebs_gib else {}),
        }

    # The core group holds HDFS and YARN's application master, so a job survives the loss of any Spot node.
    groups = [
        group("MASTER", emr.primary_type or emr.instance_type, 1),
        group("CORE", emr.instance_type, emr.workers - emr.spot_workers),
        group("TASK", emr.instance_type, emr.spot_workers, spot=True),
    ]
    return [each for each in groups if each["InstanceCount"]]


def _volumes(gib: int) -> Request:
    count = math.ceil(gib / LARGEST_VOLUME_GIB)
    return {
        "VolumeSpecification": {"VolumeType": "gp3", "SizeInGB": math.ceil(gib / count)},
        "VolumesPerInstance": count,
    }


def _yarn_site(emr: Emr) -> dict[str, str]:
    properties = {
        # Python workers map the same libraries and Annoy index. YARN would charge each for all of those pages.
        "yarn.nodemanager.container-monitor.procfs-tree.smaps-based-rss.enabled": "true",
        "yarn.nodemanager.vmem-check-enabled": "false",
    }
    if emr.spot_workers:
        label = "CORE" if emr.release.startswith("emr-7.1.") else "ON_DEMAND"  # Labels by market came with 7.2.
        properties |= {"yarn.node-labels.enabled": "true", "yarn.node-labels.am.default-node-label-expression": label}
    return properties


def _given(fields: Request) -> Request:
    return {name: value for name, value in fields.items() if value is not None}


def _merged(own: Any, extra: Any) -> Any:
    if isinstance(own, dict) and isinstance(extra, dict):
        return own | {name: _merged(own.get(name), value) for name, value in extra.items()}
    if isinstance(own, list) and isinstance(extra, list):
        # EMR takes one entry for each classification.
        named = {_classification(item): item for item in own if _classification(item)}
        extra = [_merged(named.get(_classification(item)), item) for item in extra]
        own = [item for item in own if _classification(item) not in set(filter(None, map(_classification, extra)))]
        # The user's come first: their bootstrap action may set up the package index that ours needs.
        return extra + [item for item in own if item not in extra]
    return extra


def _classification(item: Any) -> str:
    return str(item.get("Classification", "")) if isinstance(item, dict) else ""


@cache
def _cluster_shape() -> Any:
    return botocore.session.Session().get_service_model("emr").operation_model("RunJobFlow").input_shape
