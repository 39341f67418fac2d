import time

from osdsc.spark.executors import Executors


def test_the_executors_are_counted_without_the_driver(spark):
    context = spark.sparkContext
    while context._jsc.sc().getExecutorIds().size() < 2:
        time.sleep(0.1)
    executors = Executors.of(context, 3)
    assert executors == executors.still_in(context) == Executors(3, ["127.0.0.1"] * 2)
    assert len(Executors(3, ["a", "b", "c"]).still_in(context).hosts) == 2
