import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="package")
def standalone(tmp_path_factory):
    from tests.spark.standalone import Standalone

    cluster = Standalone(tmp_path_factory.mktemp("standalone"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="package")
def spark(standalone):
    """One session on the standalone cluster, with a driver of 1 GB, for every test that needs a JVM."""
    import pyspark
    from pyspark.sql import SparkSession

    from osdsc.spark.warm_up import warm_up
    from tests.spark.standalone import QUICK_JVM

    conf = {
        "spark.driver.memory": "1g",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.executor.extraJavaOptions": QUICK_JVM,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.shuffle.io.maxRetries": "0",
        "spark.locality.wait": "0",
        "spark.executor.processTreeMetrics.enabled": "true",
    }
    warm_up()  # Once here, rather than in every worker.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_HOME", str(Path(pyspark.__file__).parent))
        session = SparkSession.builder.master(standalone.url).config(map=conf).getOrCreate()
    yield session
    java = session.sparkContext._gateway.proc
    session.stop()
    java.terminate()
    java.wait()


@pytest.fixture
def run(spark):
    """Run a trial on the cluster, as the job does."""
    from osdsc.spark.engine import Spark
    from osdsc.trials.runner import run_trial
    from osdsc.trials.trial import Trial

    def run(piece_bytes=None, on_stage=lambda stage: None, fails=False, **trial):
        result = run_trial(Trial(**trial), Spark(spark.sparkContext, piece_bytes), on_stage)
        assert (result.status == "failed") == fails, result.traceback or result.error
        return result

    return run
