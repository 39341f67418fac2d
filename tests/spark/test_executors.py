from osdsc.spark.executors import Executors


def test_the_driver_is_not_counted_as_an_executor(spark, standalone):
    context = spark.sparkContext
    context.parallelize(range(8), 8).count()
    hosts = Executors.of(context, 2).hosts
    assert 1 <= len(hosts) == context._jsc.sc().getExecutorIds().size() <= len(standalone.executors())
