"""What EMR needs of a network under AmazonEMRServicePolicy_v2, and what it leaves there."""

from contextlib import suppress

from botocore.exceptions import ClientError

TAG = {"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"}
POLICY = "AmazonEMRServicePolicy_v2"
GROUPS = {
    "EmrManagedMasterSecurityGroup": "ElasticMapReduce-master",
    "EmrManagedSlaveSecurityGroup": "ElasticMapReduce-slave",
}


def default_subnets(ec2):
    return ec2.describe_subnets(Filters=[{"Name": "default-for-az", "Values": ["true"]}])["Subnets"]


def tag_default_network(ec2, tagged=True):
    """AWS never does this. An administrator may."""
    ids = {subnet[key] for subnet in default_subnets(ec2) for key in ("SubnetId", "VpcId")}
    (ec2.create_tags if tagged else ec2.delete_tags)(Resources=list(ids), Tags=[TAG])


def join_network(ec2, instances, needs_tags):
    """Returns whether the service role could. Each group gains a rule that names the other, and keeps it for ever."""
    subnet_id = instances.get("Ec2SubnetId")
    subnets = ec2.describe_subnets(SubnetIds=[subnet_id])["Subnets"] if subnet_id else default_subnets(ec2)
    vpc_id, groups = subnets[-1]["VpcId"], [instances[field] for field in GROUPS if field in instances]
    used = subnets[-1:]
    if groups:
        used += ec2.describe_security_groups(GroupIds=list(set(groups)))["SecurityGroups"]
    else:
        used += ec2.describe_vpcs(VpcIds=[vpc_id])["Vpcs"]
    if needs_tags and not all(TAG in resource.get("Tags", []) for resource in used):
        return False
    if subnet_id:  # Nobody deletes the default VPC.
        groups = groups or [_own_group(ec2, vpc_id, name) for name in GROUPS.values()]
        for group, other in zip(groups, reversed(groups), strict=True):
            with suppress(ClientError):  # It has the rule already.
                rule = {"IpProtocol": "tcp", "FromPort": 0, "ToPort": 65535, "UserIdGroupPairs": [{"GroupId": other}]}
                ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[rule])
    return True


def groups_in(ec2, vpc_id):
    groups = ec2.describe_security_groups(Filters=[{"Name": "vpc-id", "Values": [vpc_id]}])["SecurityGroups"]
    return [group for group in groups if group["GroupName"] != "default"]


def _own_group(ec2, vpc_id, name):
    found = [group for group in groups_in(ec2, vpc_id) if group["GroupName"] == name]
    return (found[0] if found else ec2.create_security_group(GroupName=name, Description=name, VpcId=vpc_id))["GroupId"]
