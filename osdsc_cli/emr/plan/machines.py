"""What an instance type offers and costs."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from osdsc.errors import InputError
from osdsc.spark.sizing import Node
from osdsc_cli.config.emr import Emr
from osdsc_cli.console import say
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.errors import AwsError, Denied, Refused, Throttled

LIVE_PRICES = "today's list prices"
TABLE_PRICES = "us-east-1 list prices of October 2026"
EBS_DOLLARS_PER_GIB_HOUR = 0.10 / 730
ROOT_DISK_GIB = 15
OBSOLETE = ("c1.", "c4.large", "m1.", "m2.")  # YARN has less memory on these than their size would suggest.


class Family(NamedTuple):
    gib_per_core: float  # as EMR lists it, which is under the nominal figure in newer families
    ec2_dollars: float  # an hour of the xlarge size, which has four cores; the others are in proportion


# For callers who may not ask AWS.
FAMILIES = {
    "m5": Family(4, 0.192),
    "m6i": Family(3.8125, 0.192),
    "m7g": Family(3.8125, 0.1632),
    "c5": Family(2, 0.17),
    "c7g": Family(1.875, 0.145),
    "r5": Family(8, 0.252),
}


class Machine(NamedTuple):
    cores: int
    memory_gib: float
    is_arm: bool
    local_disk_gib: int = 0

    def node(self, ebs_gib: int | None) -> Node:
        # EMR keeps a quarter, but 2 to 8 GiB, from YARN. For some types it starts from 5% less than it lists.
        usable_mib = self.memory_gib * 976
        yarn_mib = int(usable_mib - min(max(usable_mib / 4, 2048), 8192)) // 32 * 32
        return Node(self.cores, yarn_mib, self.local_disk_gib + self.ebs_gib(ebs_gib))

    def ebs_gib(self, asked: int | None) -> int:
        return asked or (0 if self.local_disk_gib else 16 * self.cores)


class Price(NamedTuple):
    hourly: float | None  # dollars; None when a node's price is unknown
    basis: str

    def of(self, seconds: float) -> float | None:
        return None if self.hourly is None else self.hourly * seconds / 3600

    def span(self, seconds: float) -> str:
        """A time, with what it costs."""
        cost = self.of(seconds)
        return f"{seconds / 60:,.1f}".removesuffix(".0") + " minutes" + ("" if cost is None else f" (${cost:,.2f})")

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
        self._offered: dict[str, dict[str, Machine]] = {}
        self._unread: dict[str, Iterator[tuple[str, Machine]]] = {}
        self._may_list = account is not None
        self._prices: dict[str, float | None] = {}

    def machine(self, instance_type: str, release: str) -> Machine:
        if instance_type.startswith(OBSOLETE):
            raise InputError(f"{instance_type} has too little memory for YARN: use a newer type, such as m5.xlarge")
        offered = self._offered_up_to(instance_type, release)
        if instance_type in offered:
            return offered[instance_type]
        if self._may_list:
            similar = ", ".join(get_close_matches(instance_type, offered)) or "m5.xlarge"
            raise InputError(f"{release} does not offer {instance_type} in this region; it does offer {similar}")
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
        return Price(hourly, " and ".join(bases) + ("; Spot costs less" if emr.spot_workers else ""))

    def _node_price(self, instance_type: str, emr: Emr) -> tuple[float | None, str]:
        if instance_type in emr.prices:
            return emr.prices[instance_type], "emr.prices"
        if instance_type not in self._prices:
            self._prices[instance_type] = _ask_price(self._account, instance_type) if self._account else None
        if self._prices[instance_type]:
            return self._prices[instance_type], LIVE_PRICES
        return known[1] if (known := _from_table(instance_type)) else None, TABLE_PRICES

    def _offered_up_to(self, instance_type: str, release: str) -> dict[str, Machine]:
        """The list has hundreds of types, and after five pages EMR allows only one in two seconds."""
        offered = self._offered.setdefault(release, {})
        if self._account and self._may_list and instance_type not in offered:
            try:
                for name, machine in self._unread.setdefault(release, _ask_machines(self._account, release)):
                    offered[name] = machine
                    if name == instance_type:
                        break
            except (Denied, Throttled) as error:
                if isinstance(error, Throttled) and not _from_table(instance_type):
                    raise
                say(f"skipped the check of the instance type: {error}")
                self._may_list = False
        return offered


def _ask_machines(account: Account, release: str) -> Iterator[tuple[str, Machine]]:
    request = {"ReleaseLabel": release}
    while True:  # botocore has no paginator for this call.
        page = account.call("emr", "ListSupportedInstanceTypes", **request)
        for item in page["SupportedInstanceTypes"]:
            is_arm = item.get("Architecture") == "AARCH64"
            yield item["Type"], Machine(item["VCPU"], item["MemoryGB"], is_arm, item.get("StorageGB", 0))
        if not page.get("Marker"):
            return
        request["Marker"] = page["Marker"]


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
