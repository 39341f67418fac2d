import os
import shutil
import signal

import pytest

# A shell's background job inherits an ignored SIGINT, which would hang the tests of Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may reach a real account, a metadata address or any interface but loopback.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    SPARK_LOCAL_IP="127.0.0.1",
)

JVM_FIXTURES = {"spark", "standalone", "real_node"}


def missing_program(item):
    """Why the test cannot run on this machine, if it cannot."""
    java_home = os.environ.get("JAVA_HOME")
    if item.get_closest_marker("spark") and not shutil.which(f"{java_home}/bin/java" if java_home else "java"):
        return "needs Java 17 or later, in JAVA_HOME or on PATH"
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        return "needs chromium on PATH"
    return None


@pytest.hookimpl(tryfirst=True)  # Before -m selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if JVM_FIXTURES & set(item.fixturenames):
            item.add_marker("spark")
        if reason := missing_program(item):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def refusing_java_home(tmp_path_factory):
    java = tmp_path_factory.mktemp("java") / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'a test that starts a JVM needs @pytest.mark.spark' >&2\nexit 1\n")
    java.chmod(0o755)
    return java.parents[1]


@pytest.fixture(autouse=True)
def only_marked_tests_start_a_jvm(request, refusing_java_home):
    """A forgotten marker then fails on every machine, and not only on one without Java."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("spark"):
            patch.setenv("JAVA_HOME", str(refusing_java_home))
        yield


@pytest.fixture(autouse=True)
def array_api_checks_run(request):
    """Without this variable scikit-learn skips them. Set for every test, it would change how SciPy behaves."""
    if "check_array_api" in request.node.name:
        request.getfixturevalue("monkeypatch").setenv("SCIPY_ARRAY_API", "1")


def fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
