"""The `emr:` section of a config."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from osdsc.settings import Section

# The fields that make a cluster end, and let osdsc price it and find it again.
_OWN_FIELDS = (
    "Name",
    "Steps",
    "LogUri",
    "ReleaseLabel",
    "Tags",
    "AutoTerminationPolicy",
    "ManagedScalingPolicy",
    "StepConcurrencyLevel",
    "Instances.InstanceFleets",
    "Instances.InstanceGroups",
    "Instances.KeepJobFlowAliveWhenNoSteps",
    "Instances.TerminationProtected",
)

_SECRET_NAME = r"(password|secret|token|(secret|access|api)[._-]?key([._-]?id)?)"
# In an option such as -Dname=value or --name value, or in an address such as https://user:password@host.
_SECRET_IN_TEXT = rf"{_SECRET_NAME}\s*=|--[\w-]*{_SECRET_NAME}(\s|$)|://[^/\s:]*:[^/\s]+@"


def _keys_of_secrets(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _keys_of_secrets(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _keys_of_secrets(item, key)
    elif re.search(f"(?i){_SECRET_NAME}$", key) or re.search(f"(?i){_SECRET_IN_TEXT}", str(value)):
        yield key


def _s3_folder(address: str) -> str:
    # spark-submit reads these as URIs in a comma-separated list, and only once the cluster is up and billed.
    if not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/(?!\.+(/|$))[\w.=-]+)*/*", address, re.ASCII):
        raise ValueError(f"{address!r} is not an address like s3://bucket/folder, in letters, digits and . _ = -")
    return address.rstrip("/")


S3Folder = Annotated[str, AfterValidator(_s3_folder)]
InstanceType = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]*\.[a-z0-9-]+$")]


class SecurityGroups(Section):
    """Your own security groups, in place of those that EMR creates."""

    primary: str = Field(description="Group of the primary node.")
    workers: str = Field(description="Group of the workers.")
    service_access: str | None = Field(default=None, description="Group that EMR itself uses, in a private subnet.")


class Emr(Section):
    """The machines that a run uses, and where it keeps its files."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    s3: S3Folder = Field(description="Folder for the job package, results and logs, such as s3://bucket/osdsc.")
    region: str | None = Field(
        default=None, pattern=r"^[a-z]+(-[a-z]+)+-\d+$", description="AWS region; unset, the profile's region."
    )
    profile: str | None = Field(default=None, description="AWS profile; unset, the usual credential chain.")
    release: str = Field(default="emr-7.14.0", description="EMR release: emr-7.1.0 or later, or emr-spark-8.x.")

    instance_type: InstanceType = Field(default="m5.2xlarge", description="Type of the workers, x86 or Graviton.")
    workers: PositiveInt = Field(default=2, description="Number of workers, besides the primary node.")
    primary_type: InstanceType | None = Field(
        default=None, description="Type of the primary node, which runs the driver; unset, the workers' type."
    )
    spot: bool = Field(default=False, description="Buy every worker but one on the Spot market.")
    ebs_gib: int | None = Field(default=None, ge=10, le=16384, description="Disk of each node; unset, EMR's default.")

    deadline_minutes: PositiveFloat = Field(default=180, description="A trial that runs longer is stopped.")
    idle_minutes: int = Field(default=20, ge=1, le=10080, description="A cluster that idles longer ends itself.")
    start_minutes: PositiveFloat = Field(default=30, description="A cluster that takes longer to start is ended.")

    executors: PositiveInt | None = Field(default=None, description="Spark executors; unset, enough to fill the nodes.")
    executor_cores: PositiveInt | None = Field(default=None, description="Cores of each executor.")
    executor_memory_gib: PositiveFloat | None = Field(
        default=None, description="Memory of each executor, JVM and Python together."
    )
    driver_memory_gib: PositiveFloat | None = Field(default=None, description="Heap of the driver's JVM.")
    spark_conf: dict[str, str | bool] = Field(default={}, description="Any other Spark properties; these win.")

    subnet: str | None = Field(default=None, description="Subnet id; unset, the default VPC, if it is tagged for EMR.")
    security_groups: SecurityGroups | None = Field(default=None, description="Ids of your own security groups.")
    security_configuration: str | None = Field(default=None, description="Name of an EMR security configuration.")
    service_role: str = Field(default="EMR_DefaultRole_V2", description="IAM role that EMR acts under.")
    instance_profile: str = Field(default="EMR_EC2_DefaultRole", description="IAM instance profile of the nodes.")
    wheels: S3Folder | None = Field(default=None, description="S3 folder of wheels, for nodes with no package index.")
    tags: dict[str, str] = Field(default={}, description="Tags for the cluster and its nodes.")
    prices: dict[str, NonNegativeFloat] = Field(
        default={}, description="Dollars a node-hour by instance type, EC2 and EMR together, for the estimates."
    )
    run_job_flow: dict[str, Any] = Field(
        default={}, description="Any other RunJobFlow fields. Mappings are merged, and lists are joined."
    )

    @property
    def spot_workers(self) -> int:
        """One stays on demand. EMR would wait for ever for a core group that the Spot market cannot fill."""
        return self.workers - 1 if self.spot else 0

    @property
    def machines(self) -> str:
        workers = f"{self.workers} x {self.instance_type}" + f" ({self.spot_workers} of them Spot)" * self.spot
        return f"{workers} and 1 x {self.primary_type or self.instance_type} as primary"

    @field_validator("release")
    @classmethod
    def _has_python_311(cls, release: str) -> str:
        if not re.fullmatch(r"emr-7\.[1-9]\d*\.\d+|emr-spark-8\.\d+\.\d+", release):
            raise ValueError(f"{release!r} is not supported: use emr-7.1.0 or a later 7.x, or emr-spark-8.x.y")
        return release

    @field_validator("tags")
    @classmethod
    def _leaves_own_tags(cls, tags: dict[str, str]) -> dict[str, str]:
        for key, value in tags.items():
            if key.lower().startswith(("osdsc:", "aws:")):
                raise ValueError(f"the tag {key!r} has a reserved prefix")
            if not 0 < len(key) <= 128 or len(value) > 256:
                raise ValueError(f"the tag {key!r} needs a key of 1 to 128 characters and a value of at most 256")
        return tags

    @field_validator("spark_conf", "run_job_flow")
    @classmethod
    def _holds_no_secret(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if key := next(_keys_of_secrets(fields), None):
            raise ValueError(
                f"{key} holds a credential, and a config is copied to S3: give the instance profile access"
            )
        return fields

    @field_validator("run_job_flow")
    @classmethod
    def _leaves_own_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        instances = fields.get("Instances", {})
        if not isinstance(instances, dict):
            raise ValueError("Instances must be a mapping")
        for name in [*fields, *(f"Instances.{name}" for name in instances)]:
            if name in _OWN_FIELDS:
                raise ValueError(f"{name} is osdsc's to set, so that every cluster is priced, can be found, and ends")
        return fields
