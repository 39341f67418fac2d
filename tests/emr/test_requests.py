"""Requests and the files that they name, checked without any server."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from pydantic import ValidationError

from osdsc.errors import InputError
from osdsc_cli.config.emr import Emr
from osdsc_cli.emr.aws.owner import Owner
from osdsc_cli.emr.plan.machines import Catalog
from osdsc_cli.emr.plan.package import pins
from osdsc_cli.emr.plan.requests import cluster_request, spark_conf, step_request
from tests.fake_emr.yarn import NODE_MIB as YARN_MIB

ME = Owner("arn", "id")
ROOT = Path(__file__).parents[2]


def tool(name):
    """From the environment that holds pytest, whether or not that is activated."""
    return shutil.which(name, path=Path(pytest.__file__).parents[4] / "bin") or name


def emr(**settings):
    return Emr(s3="s3://bucket/osdsc", **settings)


def conf_of(settings):
    return spark_conf(settings, *Catalog(None).nodes(settings))


def step_of(settings):
    return step_request("step", "s3://b/t.json", "s3://b/r.json", settings, *Catalog(None).nodes(settings), "eu-west-1")


def test_by_default_every_cluster_and_every_job_ends():
    step = step_of(emr())
    for steps in ([step], None):
        request = cluster_request("name", emr(), ME, steps=steps)
        assert request["Instances"]["KeepJobFlowAliveWhenNoSteps"] is (steps is None)
        assert request["Instances"]["TerminationProtected"] is False
        assert request["AutoTerminationPolicy"] == {"IdleTimeout": 1200}
    command = " ".join(step["HadoopJarStep"]["Args"])
    assert "timeout --kill-after=30 10920 spark-submit --master yarn --deploy-mode client" in command
    assert " --deadline 10800 " in command
    assert step["ActionOnFailure"] == "CONTINUE"


def test_every_setting_reaches_the_request():
    own_action = {"Name": "proxy", "ScriptBootstrapAction": {"Path": "s3://bucket/proxy.sh"}}
    settings = emr(
        release="emr-spark-8.1.0",
        instance_type="m7g.2xlarge",
        primary_type="m7g.4xlarge",
        workers=5,
        spot=True,
        ebs_gib=500,
        subnet="subnet-1",
        security_groups={"primary": "sg-1", "workers": "sg-2", "service_access": "sg-3"},
        security_configuration="encrypted",
        service_role="service",
        instance_profile="nodes",
        tags={"team": 7},
        run_job_flow={"Instances": {"Ec2KeyName": "key"}, "BootstrapActions": [own_action], "EbsRootVolumeSize": 30},
    )
    request = cluster_request("name", settings, ME)
    groups = request["Instances"].pop("InstanceGroups")
    assert [(each["InstanceRole"], each["InstanceType"], each["InstanceCount"], each["Market"]) for each in groups] == [
        ("MASTER", "m7g.4xlarge", 1, "ON_DEMAND"),
        ("CORE", "m7g.2xlarge", 1, "ON_DEMAND"),
        ("TASK", "m7g.2xlarge", 4, "SPOT"),
    ]
    assert groups[2]["EbsConfiguration"]["EbsBlockDeviceConfigs"][0]["VolumeSpecification"]["SizeInGB"] == 500
    assert (
        request["Configurations"][0]["Properties"]["yarn.node-labels.am.default-node-label-expression"] == "ON_DEMAND"
    )
    assert {"subnet-1", "sg-1", "sg-2", "sg-3", "key"} < set(request["Instances"].values())
    names = "ReleaseLabel", "SecurityConfiguration", "ServiceRole", "JobFlowRole", "EbsRootVolumeSize"
    assert [request[name] for name in names] == ["emr-spark-8.1.0", "encrypted", "service", "nodes", 30]
    assert [action["Name"] for action in request["BootstrapActions"]] == ["proxy", "osdsc"]
    assert {"Key": "team", "Value": "7"} in request["Tags"]


@pytest.mark.parametrize(
    "settings",
    [
        {"release": "emr-6.15.0"},
        {"release": "emr-7.0.0"},
        {"idle_minutes": 0},
        {"tags": {"osdsc:owner": "someone"}},
        {"run_job_flow": {"Instances": {"KeepJobFlowAliveWhenNoSteps": True}}},
        {"run_job_flow": {"AutoTerminationPolicy": {}}},
        {"run_job_flow": {"Tags": [{"Key": "osdsc:owner", "Value": "someone"}]}},
        {"run_job_flow": {"ManagedScalingPolicy": {}}},
        {"spark_conf": {"spark.hadoop.fs.s3a.secret.key": "x"}},
        {"spark_conf": {"spark.executorEnv.HUB_TOKEN": "x"}},
        {"spark_conf": {"spark.driver.extraJavaOptions": "-Xss4m -Dfs.s3a.secret.key=x"}},
        {"run_job_flow": {"BootstrapActions": [{"ScriptBootstrapAction": {"Args": ["https://me:x@index.test/"]}}]}},
        {"run_job_flow": {"BootstrapActions": [{"ScriptBootstrapAction": {"Args": ["--index-password", "x"]}}]}},
        {"run_job_flow": {"Configurations": [{"Properties": {"AWS_SECRET_ACCESS_KEY": "x"}}]}},
    ],
)
def test_settings_that_would_be_unsafe_are_refused(settings):
    with pytest.raises(ValidationError):
        emr(**settings)


def test_settings_that_only_mention_credentials_are_kept():
    conf = {
        "spark.hadoop.fs.s3a.aws.credentials.provider": "com.example.TokenProvider",
        "spark.jars": "https://index.test:8443/a@1.jar",
        "spark.executorEnv.TOKEN_FILE": "/etc/secret",
    }
    assert conf.items() <= conf_of(emr(spark_conf=conf)).items()


@pytest.mark.parametrize("folder", ["my runs", "a,b", "a#b", "100%", "a*", "a//b", "a/../b", "é"])
def test_a_folder_that_spark_submit_would_misread_is_refused(folder):
    with pytest.raises(ValidationError, match="not an address"):
        Emr(s3=f"s3://bucket/{folder}")
    assert Emr(s3="s3://bucket/.team=a/run_1.2-b/").s3 == "s3://bucket/.team=a/run_1.2-b"


def test_the_driver_and_the_executors_ask_again_for_the_nodes_credentials():
    command = step_of(emr())["HadoopJarStep"]["Args"]
    assert "AWS_METADATA_SERVICE_NUM_ATTEMPTS=10" in command[: command.index("timeout")]
    assert "spark.executorEnv.AWS_METADATA_SERVICE_NUM_ATTEMPTS=10" in command


@pytest.mark.parametrize("instance_type", YARN_MIB)
@pytest.mark.parametrize("asked", [{}, {"executors": 9}, {"executor_cores": 2}, {"executor_memory_gib": 3}])
def test_executors_fit_the_memory_that_yarn_has(instance_type, asked):
    conf = conf_of(emr(instance_type=instance_type, workers=3, **asked))
    container = sum(int(conf[f"spark.executor.{part}"][:-1]) for part in ("memory", "memoryOverhead"))
    count, cores = int(conf["spark.executor.instances"]), int(conf["spark.executor.cores"])
    assert count / 3 * container <= YARN_MIB[instance_type] - 896
    assert "executor_memory_gib" in asked or count / 3 * container > 0.85 * (YARN_MIB[instance_type] - 896)
    got = {"executors": count, "executor_cores": cores, "executor_memory_gib": container / 1024}
    assert asked.items() <= got.items()
    assert count * cores <= 3 * Catalog(None).machine(instance_type, "").cores


def test_the_users_spark_properties_win_until_a_step_is_too_long():
    conf = conf_of(emr(driver_memory_gib=3, spark_conf={"spark.executor.cores": 1, "spark.speculation": True}))
    assert [conf[f"spark.{name}"] for name in ("driver.memory", "executor.cores", "speculation")] == [
        "3072m",
        "1",
        "true",
    ]
    with pytest.raises(InputError, match="10,240"):
        step_of(emr(spark_conf={"spark.long": "x" * 10_000}))


def test_the_pins_satisfy_the_project_and_cover_what_the_job_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        assert requirement.name not in pins() or pins()[requirement.name] in requirement.specifier
    in_jobs = set((ROOT / "jobs/osdsc").rglob("*.py")) - {ROOT / "jobs/osdsc/estimator.py"}  # No job runs that.
    sources = "\n".join(path.read_text() for path in in_jobs)
    imported = set(re.findall(r"^\s*(?:from (\w+)[\w.]* import |import (\w+)[\w. ]*$)", sources, re.MULTILINE))
    modules = {"".join(names) for names in imported} - set(sys.stdlib_module_names)
    # EMR brings pyspark and py4j, and the searches that need faiss are refused on Spark.
    needed = {name.replace("sklearn", "scikit-learn").replace("_", "-") for name in modules}
    assert needed - set(pins()) <= {"osdsc", "pyspark", "py4j", "faiss"}


def test_the_bootstrap_passes_shellcheck():
    subprocess.run([tool("shellcheck"), ROOT / "bootstrap/install.sh"], check=True)


def test_the_template_passes_cfn_lint():
    subprocess.run([tool("cfn-lint"), ROOT / "bootstrap/account.yaml"], check=True)


def test_the_template_quotes_colons_inside_brackets():
    """cfn-lint accepts [s3:GetObject], which CloudFormation's own parser has called not well-formed."""
    depth = 0
    for token in yaml.scan((ROOT / "bootstrap/account.yaml").read_text()):
        depth += (token.id in ("[", "{")) - (token.id in ("]", "}"))
        assert not (depth and token.id == "<scalar>" and token.plain and ":" in token.value), token.value


def test_the_template_lets_emr_buy_spot_and_no_caller_adopt_a_cluster():
    resources = yaml.load((ROOT / "bootstrap/account.yaml").read_text(), yaml.BaseLoader)["Resources"]
    assert "spot.amazonaws.com" in str(resources["ServiceRole"])
    statements = resources["CallerPolicy"]["Properties"]["PolicyDocument"]["Statement"]
    (tagging,) = (each for each in statements if "elasticmapreduce:AddTags" in each["Action"])
    assert tagging["NotResource"].endswith(":cluster/j-*")


def test_the_template_allows_every_call_that_osdsc_makes():
    template = (ROOT / "bootstrap/account.yaml").read_text()
    sources = "\n".join(path.read_text() for path in (ROOT / "osdsc_cli/emr").rglob("*.py"))
    calls = set(re.findall(r'"(emr|iam|ec2|pricing)",\s+"([A-Z]\w+)"', sources)) | {("emr", "RunJobFlow")}
    assert len(calls) > 10
    assert [call for call in calls if ":".join(call).replace("emr:", "elasticmapreduce:") not in template] == []
    line = yaml.load(template, yaml.BaseLoader)["Outputs"]["Config"]["Value"]
    Emr(**yaml.safe_load(re.sub(r"\$\{.*?\}", "us-east-1", line))["emr"])
