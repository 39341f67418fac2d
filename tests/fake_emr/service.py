"""EMR's API, with its documented limits."""

import threading
import time

from botocore import xform_name
from moto.emr.models import emr_backends

from tests.fake_emr.cluster import ACTIVE_STEP, ALIVE, Cluster
from tests.fake_emr.faults import Refusal

ACCOUNT = "123456789012"
# (burst, refill a second); None stands for all calls together.
RATES = {"DescribeCluster": (10, 1), "ListClusters": (20, 0.5), "ListSupportedInstanceTypes": (5, 0.5), None: (25, 5)}
USUAL_RATE = (10, 0.5)
TYPES_A_PAGE = 200  # AWS does not say.


def require(condition, message):
    if not condition:
        raise Refusal("ValidationException", message)


class EmrService:
    def __init__(self, node, faults, s3, iam, ec2):
        self.node, self.faults, self.s3, self.iam, self.ec2 = node, faults, s3, iam, ec2
        self.clusters = {}
        self.lock = threading.RLock()
        self._tokens, self._security_configurations = {}, {}

    def call(self, operation, region, request):
        handler = getattr(self, "_" + xform_name(operation), None)
        if not handler:
            raise Refusal("UnknownOperationException", f"The stand-in has no {operation}.")
        with self.lock:
            self._spend_token(operation)
            self._spend_token(None)
            return handler(region, **request)

    def close(self):
        for cluster in self.clusters.values():
            cluster.close()

    def _spend_token(self, operation):
        burst, refill = RATES.get(operation, USUAL_RATE)
        now = time.monotonic()
        tokens, then = self._tokens.get(operation, (burst, now))
        tokens = min(burst, tokens + (now - then) * refill * self.faults.speed)
        if tokens < 1:
            raise Refusal("ThrottlingException", "Rate exceeded")
        self._tokens[operation] = tokens - 1, now

    def _find(self, region, cluster_id):
        cluster = self.clusters.get(cluster_id)
        if not cluster or cluster.region != region:
            raise Refusal("InvalidRequestException", f"Cluster id '{cluster_id}' is not valid.")
        return cluster

    def _page(self, name, items, marker, size=None):
        start = int(marker or 0)
        stop = start + (size or self.faults.page_size)
        return {name: items[start:stop]} | ({"Marker": str(stop)} if stop < len(items) else {})

    def _listed(self, items):
        """Those that a listing shows. New ones may be missing from the first few."""
        for item in items:
            item.listings_to_miss -= 1
        return [item for item in items if item.listings_to_miss < 0]

    def _check_steps(self, steps, active=0):
        require(len(steps) <= 100, "A request may hold at most 100 steps.")
        require(len(steps) + active <= 256, "Maximum number of active steps for the cluster exceeded.")
        for step in steps:
            command = step["HadoopJarStep"]
            require(len(step["Name"]) <= 256, "A step's name may have at most 256 characters.")
            require(len(command["Jar"] + "".join(command["Args"])) <= 10240, "A step may hold 10240 characters.")

    def _run_job_flow(self, region, **request):
        instances = request["Instances"]
        require(len(request["Name"]) <= 256, "A cluster's name may have at most 256 characters.")
        require(not {"InstanceGroups", "InstanceFleets"} <= set(instances), "Give groups or fleets, not both.")
        require(len(request.get("BootstrapActions", [])) <= 16, "A cluster may have 16 bootstrap actions.")
        require(len(request.get("Tags", [])) <= 50, "A cluster may have 50 tags.")
        require(request.get("JobFlowRole") in self.iam.instance_profiles, "Invalid InstanceProfile.")
        idle = request.get("AutoTerminationPolicy", {}).get("IdleTimeout", 60)
        require(60 <= idle <= 604800, "IdleTimeout must be between 60 and 604800.")
        offered = {item["Type"] for item in self._instance_types(region, request["ReleaseLabel"])}
        for group in instances.get("InstanceGroups", []):
            require(group["InstanceType"] in offered, f"Instance type '{group['InstanceType']}' is not supported.")
            for device in group.get("EbsConfiguration", {}).get("EbsBlockDeviceConfigs", []):
                require(device["VolumeSpecification"]["SizeInGB"] <= 1024, "SizeInGB must be from 1 to 1024.")
        self._check_steps(request.get("Steps", []))
        cluster = Cluster(self, region, request)
        self.clusters[cluster.id] = cluster
        return {"JobFlowId": cluster.id}

    def _add_job_flow_steps(self, region, JobFlowId, Steps):
        cluster = self._find(region, JobFlowId)
        require(cluster.state in ALIVE, "A job flow that is shutting down or finished may not be modified.")
        self._check_steps(Steps, sum(step.state in ACTIVE_STEP for step in cluster.steps))
        return {"StepIds": cluster.add_steps(Steps, self.faults.listing_lag)}

    def _describe_cluster(self, region, ClusterId):
        return {"Cluster": self._find(region, ClusterId).description()}

    def _list_clusters(self, region, ClusterStates=None, CreatedAfter=0, Marker=None):
        summaries = [
            cluster.summary()
            for cluster in self._listed(self.clusters.values())
            if cluster.region == region
            and cluster.timeline["CreationDateTime"] >= CreatedAfter
            and (not ClusterStates or cluster.state in ClusterStates)
        ]
        return self._page("Clusters", sorted(summaries, key=lambda summary: summary["Id"]), Marker)

    def _list_instance_groups(self, region, ClusterId):
        groups = [
            {
                "InstanceGroupType": group["InstanceRole"],
                "InstanceType": group["InstanceType"],
                "Market": group.get("Market", "ON_DEMAND"),
                "RequestedInstanceCount": group["InstanceCount"],
                "EbsBlockDevices": [
                    {"VolumeSpecification": device["VolumeSpecification"]}
                    for device in group.get("EbsConfiguration", {}).get("EbsBlockDeviceConfigs", [])
                    for _ in range(device.get("VolumesPerInstance", 1))
                ],
            }
            for group in self._find(region, ClusterId).request["Instances"].get("InstanceGroups", [])
        ]
        return {"InstanceGroups": groups}

    def _list_steps(self, region, ClusterId, StepStates=None, StepIds=None, Marker=None):
        require(len(StepIds or []) <= 10, "At most 10 step ids may be given.")
        steps = [
            step.description()
            for step in reversed(self._listed(self._find(region, ClusterId).steps))
            if (not StepStates or step.state in StepStates) and (not StepIds or step.id in StepIds)
        ]
        return self._page("Steps", steps, Marker)

    def _describe_step(self, region, ClusterId, StepId):
        steps = [step for step in self._find(region, ClusterId).steps if step.id == StepId]
        require(steps, f"Step id '{StepId}' is not valid.")
        return {"Step": steps[0].description()}

    def _cancel_steps(self, region, ClusterId, StepIds, StepCancellationOption="SEND_INTERRUPT"):
        require(len(StepIds) <= 100, "At most 100 steps may be cancelled at once.")
        infos = []
        for step in self._find(region, ClusterId).steps:
            if step.id in StepIds:
                status = "SUBMITTED" if step.state in ACTIVE_STEP else "FAILED"
                if self.faults.cancels:
                    status = self.faults.cancels.pop(0)
                else:
                    step.cancel(StepCancellationOption)
                reason = {"Reason": "This step cannot be cancelled."} if status == "FAILED" else {}
                infos.append({"StepId": step.id, "Status": status} | reason)
        return {"CancelStepsInfoList": infos}

    def _terminate_job_flows(self, region, JobFlowIds):
        require(len(JobFlowIds) <= 10, "At most 10 clusters may be terminated at once.")
        for cluster in [self._find(region, cluster_id) for cluster_id in JobFlowIds]:
            require(not cluster.request["Instances"].get("TerminationProtected"), "The cluster is protected.")
            cluster.end("USER_REQUEST", "Terminated by user request")
        return {}

    def _create_security_configuration(self, region, Name, SecurityConfiguration):
        self._security_configurations[region, Name] = SecurityConfiguration
        return {"Name": Name, "CreationDateTime": time.time()}

    def _describe_security_configuration(self, region, Name):
        if (region, Name) not in self._security_configurations:
            raise Refusal("InvalidRequestException", f"Security configuration with name '{Name}' does not exist.")
        return {"Name": Name, "SecurityConfiguration": self._security_configurations[region, Name]}

    def _list_supported_instance_types(self, region, ReleaseLabel, Marker=None):
        return self._page("SupportedInstanceTypes", self._instance_types(region, ReleaseLabel), Marker, TYPES_A_PAGE)

    def _instance_types(self, region, release):
        return emr_backends[ACCOUNT][region].list_supported_instance_types(release)
