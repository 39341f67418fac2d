"""Whether EMR's service role may use the network that a cluster asks for."""

from osdsc_cli.console import warn
from osdsc_cli.emr.aws.account import Account, Request
from osdsc_cli.emr.aws.errors import Refused
from osdsc_cli.emr.plan.requests import MANAGED_POLICY_TAG

MANAGED_POLICY = "AmazonEMRServicePolicy_v2"
USE_THE_STACK = "use the network that `osdsc cluster template` creates"


def groups_of(instances: Request) -> tuple[str, ...]:
    named = (value for field, value in instances.items() if "SecurityGroup" in field)
    return tuple(dict.fromkeys(group for value in named for group in ([value] if isinstance(value, str) else value)))


def network_problem(
    account: Account, subnet_id: str | None, group_ids: tuple[str, ...], makes_groups: bool, role: str
) -> str | None:
    """The managed policy reaches only a tagged subnet and groups, and creates groups only in a tagged VPC."""
    # Without a subnet, EMR may pick any of the default VPC's.
    wanted = {"SubnetIds": [subnet_id]} if subnet_id else {"Filters": [{"Name": "default-for-az", "Values": ["true"]}]}
    if not (subnets := account.call("ec2", "DescribeSubnets", **wanted)["Subnets"]):
        return f"{account} has no default VPC: set emr.subnet, or {USE_THE_STACK}"
    vpc_id, used = subnets[0]["VpcId"], {each["SubnetId"]: each for each in subnets}
    if makes_groups:
        used[vpc_id] = account.call("ec2", "DescribeVpcs", VpcIds=[vpc_id])["Vpcs"][0]
    if group_ids:
        for group in account.call("ec2", "DescribeSecurityGroups", GroupIds=list(group_ids))["SecurityGroups"]:
            if group["VpcId"] != vpc_id:
                return f"the security group {group['GroupId']} is in {group['VpcId']}, and the subnet in {vpc_id}"
            used[group["GroupId"]] = group

    tag = {"Key": MANAGED_POLICY_TAG, "Value": "true"}
    if not (untagged := [name for name, each in used.items() if tag not in each.get("Tags", [])]):
        return None
    cure = (
        f"{USE_THE_STACK}, or run `aws ec2 create-tags --region {account.region} "
        f"--resources {' '.join(untagged)} --tags Key={MANAGED_POLICY_TAG},Value=true`"
    )
    policies = _policies(account, role)
    if policies == {MANAGED_POLICY}:
        return f"the role {role} can start machines only in a network that is tagged for it: {cure}"
    if policies is None or MANAGED_POLICY in policies:
        warn(f"if the role {role} relies on {MANAGED_POLICY}, the cluster will not start: {cure}")
    return None


def _policies(account: Account, role: str) -> set[str] | None:
    try:
        attached = account.items(
            "iam", "ListAttachedRolePolicies", "AttachedPolicies", RoleName=role.rpartition("/")[2]
        )
    except Refused:  # The role's own check has said why.
        return None
    return {policy["PolicyName"] for policy in attached}
