"""The network, the roles and the stack that a first run depends on."""

import ipaddress
import re
from itertools import combinations

import pytest
import yaml

from osdsc_cli.commands.init import examples
from tests.fake_emr import network
from tests.fake_emr.stack import Stack

pytestmark = pytest.mark.emr


@pytest.fixture
def ec2(user):
    """As AWS creates it, the default network has no tags."""
    network.tag_default_network(user.aws.client("ec2"), False)
    return user.aws.client("ec2")


def deploy(user, name="osdsc", **parameters):
    template = user.osdsc("cluster", "template").stdout
    return yaml.safe_load(Stack(user.aws, template, name, **parameters).config_line)["emr"]


def test_the_default_network_is_refused_where_the_service_role_cannot_use_it(user, ec2):
    for options in ["--dry-run"], []:
        printed = user.run(*options, expect=2).stderr
        assert "aws ec2 create-tags" in printed and network.default_subnets(ec2)[0]["VpcId"] in printed
    assert "aws ec2 create-tags" in user.osdsc("cluster", "up", "emr.yaml", expect=2).stderr
    assert not user.clusters

    ec2.create_tags(Resources=re.search("--resources (.*) --tags", printed)[1].split(), Tags=[network.TAG])
    user.run()


def test_a_role_with_other_policies_needs_no_tags(user, ec2):
    user.aws.client("iam").create_role(RoleName="EMR_DefaultRole", AssumeRolePolicyDocument="{}")
    user.config(emr={"service_role": "EMR_DefaultRole"})
    assert "warning" not in user.run().stderr


def test_tags_are_only_warned_of_when_the_role_cannot_be_read(user, ec2):
    user.faults.denied.add("iam")
    printed = user.run(expect=2).stderr
    assert re.search("warning: .*create-tags", printed) and "insufficient EC2 permissions" in printed


@pytest.mark.parametrize("lacking", ["subnet", "vpc", "group"])
def test_every_part_of_a_given_network_needs_the_tag_with_its_value(user, ec2, lacking):
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    group = ec2.create_security_group(GroupName="own", Description="own", VpcId=vpc)["GroupId"]
    ids = {"vpc": vpc, "subnet": subnet, "group": group}
    ec2.create_tags(Resources=list(ids.values()), Tags=[network.TAG])
    ec2.create_tags(Resources=[ids[lacking]], Tags=[network.TAG | {"Value": "yes"}])
    groups = {"security_groups": {"primary": group, "workers": group}} if lacking == "group" else {}
    user.config(emr={"subnet": subnet} | groups)
    assert f"--resources {ids[lacking]} --tags" in user.run(expect=2).stderr
    assert not user.clusters


@pytest.mark.parametrize("name", ["emr", "papers/thesis-workers"])
def test_a_shipped_config_names_every_key_of_the_stack_and_runs_with_its_values(user, ec2, name):
    config, stack = yaml.safe_load(examples()[name].read_text()), deploy(user)
    assert stack.keys() <= config["emr"].keys()
    config |= {"emr": config["emr"] | stack, "repeats": 1}
    (user.folder / "emr.yaml").write_text(yaml.safe_dump(config))
    user.run()


def test_a_run_leaves_nothing_that_keeps_the_stack_from_being_deleted(user, ec2):
    stack = deploy(user)
    vpc = ec2.describe_subnets(SubnetIds=[stack["subnet"]])["Subnets"][0]["VpcId"]
    own = {group["GroupId"] for group in network.groups_in(ec2, vpc)}
    user.config(emr=stack)
    user.run()
    groups = network.groups_in(ec2, vpc)
    assert {group["GroupId"] for group in groups} == own
    for group in groups:
        named = {pair["GroupId"] for rule in group["IpPermissions"] for pair in rule["UserIdGroupPairs"]}
        assert named == {group["GroupId"]}


def test_the_subnet_of_a_new_zone_can_stand_beside_the_old_one(user, ec2):
    """CloudFormation creates a replacement before it deletes the original."""
    ids = [deploy(user, f"zone{zone}", Zone=zone)["subnet"] for zone in range(3)]
    blocks = [ipaddress.ip_network(each["CidrBlock"]) for each in ec2.describe_subnets(SubnetIds=ids)["Subnets"]]
    assert len(blocks) == 3 and not any(a.overlaps(b) for a, b in combinations(blocks, 2))


def test_an_account_on_the_free_plan_is_told_so(user):
    user.faults.free_plan = True
    assert "paid plan" in user.run(expect=2).stderr
