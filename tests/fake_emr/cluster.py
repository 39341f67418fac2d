"""The life of one cluster and its steps, on a thread of its own."""

import gzip
import secrets
import threading
import time

from tests.fake_emr import network

ALIVE = ("STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING")
ACTIVE_STEP = ("PENDING", "RUNNING", "CANCEL_PENDING")
PRIMARY = "i-0123456789abcdef0"
CLEAN_ENDS = ("ALL_STEPS_COMPLETED", "USER_REQUEST")


def new_id(prefix):
    return f"{prefix}-{secrets.token_hex(7)[:13].upper()}"


class Step:
    def __init__(self, config, listings_to_miss):
        self.id, self.config, self.listings_to_miss = new_id("s"), config, listings_to_miss
        self.state = "PENDING"
        self.timeline = {"CreationDateTime": time.time()}
        self.stop = threading.Event()

    def cancel(self, option="TERMINATE_PROCESS"):
        """SEND_INTERRUPT signals only command-runner.jar: the step is over, and the job that it started is not."""
        kills = option == "TERMINATE_PROCESS"
        if self.state in ("PENDING", "RUNNING"):
            self.state = "CANCEL_PENDING" if kills and self.state == "RUNNING" else "CANCELLED"
        if kills:
            self.stop.set()

    def description(self):
        status = {"State": self.state, "StateChangeReason": {}, "Timeline": dict(self.timeline)}
        if self.state == "FAILED":
            status["FailureDetails"] = {"Reason": "Unknown Error."}
        return {"Id": self.id, "Name": self.config["Name"], "Config": self.config["HadoopJarStep"], "Status": status}


class Cluster:
    def __init__(self, service, region, request):
        self.service, self.region, self.request = service, region, request
        self.id, self.state, self.reason, self.details = new_id("j"), "STARTING", {}, []
        self.timeline = {"CreationDateTime": time.time()}
        self.listings_to_miss = service.faults.listing_lag
        self.steps, self.groups, self.guard = [], request["Instances"].get("InstanceGroups", []), None
        self.add_steps(request.get("Steps", []))
        self._ending = threading.Event()
        self._deliveries = []
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    def add_steps(self, configs, listings_to_miss=0):
        steps = [Step(config, listings_to_miss) for config in configs]
        self.steps += steps
        return [step.id for step in steps]

    def running_count(self, group):
        spot_nodes = self.service.faults.spot_nodes
        return min(group["InstanceCount"], spot_nodes) if group.get("Market") == "SPOT" else group["InstanceCount"]

    def properties(self, classification):
        chosen = (each for each in self.request.get("Configurations", []) if each["Classification"] == classification)
        return next(chosen, {}).get("Properties", {})

    def summary(self):
        status = {"State": self.state, "StateChangeReason": self.reason, "Timeline": dict(self.timeline)}
        return {"Id": self.id, "Name": self.request["Name"], "Status": status | {"ErrorDetails": self.details}}

    def description(self):
        echoed = {name: self.request[name] for name in ("Tags", "ReleaseLabel", "ServiceRole") if name in self.request}
        if "LogUri" in self.request:
            echoed["LogUri"] = self.request["LogUri"].replace("s3://", "s3n://")
        return self.summary() | echoed | {"AutoTerminate": not self._stays_up()}

    def end(self, code, message, detail=None):
        with self.service.lock:
            if self.state in ALIVE:
                self.state, self.reason = "TERMINATING", {"Code": code, "Message": message}
                self.details = [{"ErrorCode": detail, "ErrorMessage": message}] if detail else []
                self._ending.set()
                for step in self.steps:
                    step.cancel()

    def close(self):
        self.end("USER_REQUEST", "The stand-in stopped")
        self._thread.join()
        for delivery in self._deliveries:
            delivery.cancel()
            delivery.join()

    def _stays_up(self):
        return self.request["Instances"].get("KeepJobFlowAliveWhenNoSteps", False)

    def _move(self, state):
        with self.service.lock:
            if self.state in ALIVE:
                self.state = state
            return self.state == state

    def _live(self):
        try:
            self._start()
            self._work()
        except Exception as error:
            self.end("INTERNAL_ERROR", f"The stand-in failed: {error!r}")
            raise
        finally:
            if self.guard:
                self.guard.stop()
            self.timeline["EndDateTime"] = time.time()
            self.state = "TERMINATED" if self.reason["Code"] in CLEAN_ENDS else "TERMINATED_WITH_ERRORS"

    def _start(self):
        self._ending.wait(1 / self.service.faults.speed)
        if failure := self.service.faults.start_failure:
            self.end(failure[0], failure[2], failure[1])
        # As on EMR, a bad service role is noticed only after RunJobFlow has succeeded.
        role = next(
            (each for each in self.service.iam.roles.values() if each.name == self.request["ServiceRole"]), None
        )
        if not role:
            self.end("VALIDATION_ERROR", f"EMR service role {self.request['ServiceRole']} is invalid")
        elif not network.join_network(
            self.service.ec2(self.region), self.request["Instances"], network.POLICY in str(list(role.managed_policies))
        ):
            self.end("VALIDATION_ERROR", f"Service role {role.name} has insufficient EC2 permissions")
        if self.service.faults.free_plan:
            self.end("INTERNAL_ERROR", "The specified instance type is not eligible for Free Tier.")
        # A task group starts with the Spot nodes that there are. For a core group, EMR waits for ever.
        if any(
            each["InstanceRole"] == "CORE" and self.running_count(each) < each["InstanceCount"] for each in self.groups
        ):
            self._ending.wait()
        for number, action in enumerate(self.request.get("BootstrapActions", []), 1):
            if not self._move("BOOTSTRAPPING"):
                return
            script = action["ScriptBootstrapAction"]
            code, stdout, stderr = self.service.node.bootstrap(script["Path"], script.get("Args", []), self._ending)
            self._log(f"node/{PRIMARY}/bootstrap-actions/{number}", stdout=stdout, stderr=stderr)
            if code:
                self.end(
                    "BOOTSTRAP_FAILURE",
                    f"On the master instance ({PRIMARY}), bootstrap action {number} returned a non-zero return code",
                    "BOOTSTRAP_FAILURE_PRIMARY_WITH_NON_ZERO_CODE",
                )
            elif action["Name"] == "osdsc":
                self.guard = self.service.node.guard(script["Args"])
        if self._move("RUNNING"):
            self.timeline["ReadyDateTime"] = time.time()

    def _work(self):
        policy = self.request.get("AutoTerminationPolicy", {}) if self.service.faults.idle_policy_works else {}
        idle_limit = policy.get("IdleTimeout", float("inf"))
        busy_at = time.monotonic()
        while self.state in ALIVE:
            if step := self._next_step():
                self._run(step)
                busy_at = time.monotonic()
            elif not self._stays_up():
                self.end("ALL_STEPS_COMPLETED", "Steps completed")
            elif (idle := (time.monotonic() - busy_at) * self.service.faults.speed) > idle_limit:
                self.end("USER_REQUEST", "Terminated according to the attached auto-termination policy")
            elif self.guard and self.guard.has_powered_off(idle):
                self.end("INSTANCE_FAILURE", "The master node was terminated. ")
            elif self._move("WAITING"):
                self._ending.wait(0.05)

    def _next_step(self):
        with self.service.lock:
            step = next((step for step in self.steps if step.state == "PENDING"), None)
            if step:
                self._move("RUNNING")
                step.state, step.timeline["StartDateTime"] = "RUNNING", time.time()
            return step

    def _run(self, step):
        code, stdout, stderr = self.service.node.step(step.config["HadoopJarStep"]["Args"], step.stop, self)
        stderr += f"Command exiting with ret '{code}'\n"
        self._log(f"steps/{step.id}", stdout=stdout, stderr=stderr, controller=f"Step ended with exitCode {code}\n")
        with self.service.lock:
            step.timeline["EndDateTime"] = time.time()
            step.state = "CANCELLED" if step.state != "RUNNING" else "FAILED" if code else "COMPLETED"
            action = step.config.get("ActionOnFailure") if step.state == "FAILED" else "CONTINUE"
            if action == "CANCEL_AND_WAIT":
                for other in self.steps:
                    other.cancel()
            elif action != "CONTINUE":
                self.end("STEP_FAILURE", "Shut down as step failed")

    def _log(self, folder, **texts):
        if "LogUri" not in self.request:
            return
        root = f"{self.request['LogUri'].removeprefix('s3://').rstrip('/')}/{self.id}/{folder}"
        bucket, _, prefix = root.partition("/")

        def deliver():
            for name, text in texts.items():
                if text:
                    self.service.s3.put_object(
                        Bucket=bucket, Key=f"{prefix}/{name}.gz", Body=gzip.compress(text.encode())
                    )

        if self.service.faults.log_delay:
            self._deliveries.append(threading.Timer(self.service.faults.log_delay, deliver))
            self._deliveries[-1].start()
        else:
            deliver()
