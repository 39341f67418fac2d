"""Enough of CloudFormation for the account's template, which moto's own cannot read."""

import ipaddress
import re

from cfnlint.decode import cfn_yaml

from tests.fake_emr.service import ACCOUNT


class Stack:
    """Creates the bucket, the network and the roles. Policies and routes are left out, since nothing enforces them."""

    def __init__(self, stand_in, text, name="osdsc", **parameters):
        self._client, template = stand_in.client, cfn_yaml.loads(text)
        self._values = {key: parameters.get(key, each["Default"]) for key, each in template["Parameters"].items()}
        self._values |= {"AWS::Region": "us-east-1", "AWS::Partition": "aws", "AWS::AccountId": ACCOUNT}
        for key, resource in template["Resources"].items():
            if create := getattr(self, "_" + resource["Type"].rpartition("::")[2].lower(), None):
                self._values[key] = create(f"{name}-{key.lower()}", **resource["Properties"])
        self.config_line = self._value(template["Outputs"]["Config"]["Value"])

    def _value(self, node):
        match node:
            case {"Ref": name}:
                return self._values[name]
            case {"Fn::Sub": text}:
                return re.sub(r"\$\{(.+?)\}", lambda name: self._values[name[1]], text)
            case {"Fn::Select": [index, items]}:
                return self._value(items)[self._value(index)]
            case {"Fn::GetAZs": _}:
                return [f"us-east-1{letter}" for letter in "abcdef"]
            case {"Fn::Cidr": [block, count, bits]}:
                return [str(each) for each in ipaddress.ip_network(block).subnets(new_prefix=32 - bits)][:count]
        return node

    def _tagged(self, resource_id, tags):
        self._client("ec2").create_tags(Resources=[resource_id], Tags=tags)
        return resource_id

    def _bucket(self, name, **_):
        self._client("s3").create_bucket(Bucket=name)
        return name

    def _vpc(self, name, CidrBlock, Tags, **_):
        return self._tagged(self._client("ec2").create_vpc(CidrBlock=CidrBlock)["Vpc"]["VpcId"], Tags)

    def _subnet(self, name, Tags, **fields):
        request = {key: self._value(fields[key]) for key in ("VpcId", "CidrBlock", "AvailabilityZone")}
        return self._tagged(self._client("ec2").create_subnet(**request)["Subnet"]["SubnetId"], Tags)

    def _securitygroup(self, name, VpcId, GroupDescription, Tags):
        request = {"GroupName": name, "Description": GroupDescription, "VpcId": self._value(VpcId)}
        return self._tagged(self._client("ec2").create_security_group(**request)["GroupId"], Tags)

    def _role(self, name, ManagedPolicyArns=(), **_):
        self._client("iam").create_role(RoleName=name, AssumeRolePolicyDocument="{}")
        for arn in map(self._value, ManagedPolicyArns):  # moto has none of AWS's own, so the account's stands in.
            own = f"arn:aws:iam::{ACCOUNT}:policy/{arn.rpartition('/')[2]}"
            self._client("iam").attach_role_policy(RoleName=name, PolicyArn=own)
        return name

    def _instanceprofile(self, name, InstanceProfileName, **_):
        self._client("iam").create_instance_profile(InstanceProfileName=(name := self._value(InstanceProfileName)))
        return name
