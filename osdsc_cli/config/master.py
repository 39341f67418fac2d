"""Apart from the rest of a config, which `osdsc fit` has no time to import."""

NO_MASTER = "none"  # As in --master none: the trials run on this machine, without Spark.
