"""What an instance type offers and costs."""

import json
import re
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from osdsc.errors import InputError
from osdsc.spark.sizing import Node
from osdsc_cli.config.emr import Emr
from osdsc_cli.console import say
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.errors import AwsError, Denied, Refused

TABLE_PRICES = "us-east-1 list prices of October 2026"
EBS_DOLLARS_PER_GIB_HOUR = 0.10 / 730
ROOT_DISK_GIB = 15


class Family(NamedTuple):
    gib_per_core: int
    ec2_dollars: float  # an hour of the xlarge size, which has four cores; the others are in proportion


# For callers who may not ask AWS.
FAMILIES = {
    "m5": Family(4, 0.192),
    "m6i": Family(4, 0.192),
    "m7g": Family(4, 0.1632),
    "c5": Family(2, 0.17),
    "c7g": Family(2, 0.145),
    "r5": Family(8, 0.252),
}


class Machine(NamedTuple):
    cores: int
    memory_gib: float
    is_arm: bool
    local_disk_gib: int = 0

    def node(self, ebs_gib: int | None) -> Node:
        # Fits EMR's table of YARN memory for its newer families, and is 5% under it for the older ones.
        usable_mib = self.memory_gib * 976
        yarn_mib = int(max(0.75 * usable_mib, usable_mib - 8192)) // 32 * 32
        return Node(self.cores, yarn_mib, self.local_disk_gib + self.ebs_gib(ebs_gib))

    def ebs_gib(self, asked: int | None) -> int:
        return asked or (0 if self.local_disk_gib else 16 * self.cores)


class Price(NamedTuple):
    hourly: float | None  # dollars; None when a node's price is unknown
    basis: str

    def of(self, seconds: float) -> float | None:
        return None if self.hourly is None else self.hourly * seconds / 3600

    def __str__(self) -> str:
        return (
            f"an unknown price ({self.basis})" if self.hourly is None else f"${self.hourly:.2f} an hour ({self.basis})"
        )


def _from_table(instance_type: str) -> tuple[Machine, float] | None:
    match = re.fullmatch(r"(\w+)\.(\d*)xlarge", instance_type)
    if not match or match[1] not in FAMILIES:
        return None
    family, size = FAMILIES[match[1]], int(match[2] or 1)
    ec2 = size * family.ec2_dollars
    return Machine(4 * size, 4 * size * family.gib_per_core, match[1].endswith("g")), ec2 + min(ec2 / 4, 0.27)


class Catalog:
    """Asks AWS once about each release and instance type, and falls back on the table above."""

    def __init__(self, account: Account | None) -> None:
        self._account = account
        self._offered: dict[str, dict[str, Machine] | None] = {}
        self._prices: dict[str, float | None] = {}

    def machine(self, instance_type: str, release: str) -> Machine:
        if release not in self._offered:
            self._offered[release] = self._ask_machines(self._account, release) if self._account else None
        if offered := self._offered[release]:
            if instance_type not in offered:
                similar = ", ".join(get_close_matches(instance_type, offered)) or "m5.xlarge"
                raise InputError(f"{release} does not offer {instance_type} in this region; it does offer {similar}")
            return offered[instance_type]
        if known := _from_table(instance_type):
            return known[0]
        raise InputError(
            f"cannot size {instance_type} without elasticmapreduce:ListSupportedInstanceTypes: get that permission, "
            f"or use an xlarge or larger size of {', '.join(FAMILIES)}"
        )

    def nodes(self, emr: Emr) -> tuple[Node, Node]:
        """A worker and the primary node."""
        worker, primary = (self.machine(name or emr.instance_type, emr.release) for name in (None, emr.primary_type))
        if worker.is_arm != primary.is_arm:
            raise InputError("emr.instance_type and emr.primary_type must both be x86, or both Graviton")
        return worker.node(emr.ebs_gib), primary.node(emr.ebs_gib)

    def price(self, emr: Emr) -> Price:
        """Of the whole cluster: EC2, the EMR fee and disks. Spot nodes count at their ceiling, the on-demand price."""
        hourly, bases = 0.0, {}
        for instance_type, count in ((emr.primary_type or emr.instance_type, 1), (emr.instance_type, emr.workers)):
            node_price, basis = self._node_price(instance_type, emr)
            if node_price is None:
                return Price(None, f"add {instance_type} to emr.prices")
            disk_gib = ROOT_DISK_GIB + self.machine(instance_type, emr.release).ebs_gib(emr.ebs_gib)
            hourly += count * (node_price + disk_gib * EBS_DOLLARS_PER_GIB_HOUR)
            bases[basis] = True
        return Price(hourly, " and ".join(bases) + ("; Spot costs less" if emr.spot else ""))

    def _node_price(self, instance_type: str, emr: Emr) -> tuple[float | None, str]:
        if instance_type in emr.prices:
            return emr.prices[instance_type], "emr.prices"
        if instance_type not in self._prices:
            self._prices[instance_type] = _ask_price(self._account, instance_type) if self._account else None
        if self._prices[instance_type]:
            return self._prices[instance_type], "today's list prices"
        return known[1] if (known := _from_table(instance_type)) else None, TABLE_PRICES

    def _ask_machines(self, account: Account, release: str) -> dict[str, Machine] | None:
        request, machines = {"ReleaseLabel": release}, {}
        try:
            while True:  # botocore has no paginator for this call.
                page = account.call("emr", "ListSupportedInstanceTypes", **request)
                for item in page["SupportedInstanceTypes"]:
                    is_arm = item.get("Architecture") == "AARCH64"
                    machines[item["Type"]] = Machine(item["VCPU"], item["MemoryGB"], is_arm, item.get("StorageGB", 0))
                if not page.get("Marker"):
                    return machines
                request["Marker"] = page["Marker"]
        except Denied as denial:
            say(f"skipped the check of the instance type: {denial}")
            return None


def _ask_price(account: Account, instance_type: str) -> float | None:
    def hourly(service: str, **terms: str) -> float:
        terms |= {"regionCode": account.region, "instanceType": instance_type}
        filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
        return max(
            (
                float(dimension["pricePerUnit"].get("USD", 0))
                for product in account.items(
                    "pricing", "GetProducts", "PriceList", ServiceCode=service, Filters=filters
                )
                for offer in json.loads(product)["terms"].get("OnDemand", {}).values()
                for dimension in offer["priceDimensions"].values()
            ),
            default=0,
        )

    with suppress(AwsError, Refused):
        ec2 = hourly("AmazonEC2", operatingSystem="Linux", tenancy="Shared", preInstalledSw="NA", capacitystatus="Used")
        fee = hourly("ElasticMapReduce", softwareType="EMR")
        if ec2 and fee:
            return ec2 + fee
    return None
