"""Requests to EMR, as data. Nothing here talks to AWS, so a dry run shows exactly what a real one sends."""

import math
from functools import cache
from typing import Any

import botocore.session
from botocore.validate import ParamValidator

from osdsc.errors import InputError
from osdsc.spark.package import submit_arguments
from osdsc.spark.sizing import Node, cluster_conf
from osdsc_cli.config.emr import Emr
from osdsc_cli.emr.aws.account import Request
from osdsc_cli.emr.plan.package import BOOTSTRAP_SCRIPT, environment_id, package_address

OWNER_TAG, RUN_TAG, ENVIRONMENT_TAG = "osdsc:owner", "osdsc:run", "osdsc:environment"
MANAGED_POLICY_TAG = "for-use-with-amazon-emr-managed-policies"
STEPS_PER_REQUEST = 100
ACTIVE_STEPS_PER_CLUSTER = 256
CHARACTERS_PER_STEP = 10_240
NODE_FOLDER = "/opt/osdsc"
# The job stops itself at its deadline and says where it was. `timeout` comes this much later, for one that hangs.
GRACE_SECONDS = 120
# The settings that a step carries. Trials that differ in any other need clusters of their own.
STEP_SETTINGS = frozenset(
    {"deadline_minutes", "executors", "executor_cores", "executor_memory_gib", "driver_memory_gib", "spark_conf"}
)


def cluster_request(
    name: str, emr: Emr, owner: str, *, run_id: str = "", steps: list[Request] | None = None
) -> Request:
    """RunJobFlow. With steps, the cluster ends after the last; without, it waits for some until it has idled."""
    package = package_address(emr.s3)
    arguments = [NODE_FOLDER, package, str(math.ceil(emr.start_minutes * 60)), *filter(None, [emr.wheels])]
    tags = {MANAGED_POLICY_TAG: "true", **emr.tags, OWNER_TAG: owner, ENVIRONMENT_TAG: environment_id()}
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
        "Configurations": _on_demand_application_master(emr) if emr.spot and emr.workers > 1 else None,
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
    name: str, trial: str, result: str, receipt: str, emr: Emr, worker: Node, primary: Node, region: str
) -> Request:
    """One trial. In client mode the driver has the primary node to itself, and the job ends when it does."""
    environment = {
        "OSDSC_KERNEL_CACHE": f"{NODE_FOLDER}/kernels",
        "AWS_DEFAULT_REGION": region,
        # A node's Python workers all ask for its credentials at once, and botocore gives up after one try of a second.
        "AWS_METADATA_SERVICE_NUM_ATTEMPTS": "10",
        "AWS_METADATA_SERVICE_TIMEOUT": "5",
    }
    deadline = emr.deadline_minutes * 60
    submit = submit_arguments(
        package_address(emr.s3),
        trial,
        result,
        master="yarn",
        python=f"{NODE_FOLDER}/venv/bin/python",
        conf={f"spark.executorEnv.{name}": value for name, value in environment.items()}
        | spark_conf(emr, worker, primary),
        deadline_seconds=deadline,
    )
    command = [
        *("env", *(f"{name}={value}" for name, value in environment.items())),
        *("timeout", "--kill-after=30", str(math.ceil(deadline + GRACE_SECONDS))),
        *("spark-submit", *submit, "--receipt", receipt),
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
        per_worker = max(1, min(fits, default=1))
    executors = emr.executors or per_worker * emr.workers
    cores = emr.executor_cores or max(1, node_slots // per_worker)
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
        volume = {"VolumeSpecification": {"VolumeType": "gp3", "SizeInGB": emr.ebs_gib}, "VolumesPerInstance": 1}
        return {
            "InstanceRole": role,
            "InstanceType": instance_type,
            "InstanceCount": count,
            "Market": "SPOT" if spot else "ON_DEMAND",
            **({"EbsConfiguration": {"EbsBlockDeviceConfigs": [volume]}} if emr.ebs_gib else {}),
        }

    primary = group("MASTER", emr.primary_type or emr.instance_type, 1)
    if emr.spot and emr.workers > 1:
        # One worker stays on demand, for HDFS and YARN's application master: a job survives the loss of any other.
        return [
            primary,
            group("CORE", emr.instance_type, 1),
            group("TASK", emr.instance_type, emr.workers - 1, spot=True),
        ]
    return [primary, group("CORE", emr.instance_type, emr.workers, spot=emr.spot)]


def _on_demand_application_master(emr: Emr) -> list[Request]:
    label = "CORE" if emr.release.startswith("emr-7.1.") else "ON_DEMAND"  # Labels by market came with 7.2.
    properties = {"yarn.node-labels.enabled": "true", "yarn.node-labels.am.default-node-label-expression": label}
    return [{"Classification": "yarn-site", "Properties": properties}]


def _given(fields: Request) -> Request:
    return {name: value for name, value in fields.items() if value is not None}


def _merged(own: Any, extra: Any) -> Any:
    if isinstance(own, dict) and isinstance(extra, dict):
        return own | {name: _merged(own.get(name), value) for name, value in extra.items()}
    if isinstance(own, list) and isinstance(extra, list):
        # The user's come first: their bootstrap action may set up the package index that ours needs.
        return extra + [item for item in own if item not in extra]
    return extra


@cache
def _cluster_shape() -> Any:
    return botocore.session.Session().get_service_model("emr").operation_model("RunJobFlow").input_shape
