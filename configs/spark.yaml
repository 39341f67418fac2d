# Each task makes or reads its own rows, so no process holds them all. Spark needs Java 17.
#
#   osdsc run THIS.yaml --master 'local[4]'
#   osdsc run THIS.yaml --master spark://host:7077    every worker must see the input and output paths
name: spark

data:
  generate: {kind: subspaces, n: 200_000, dims: 64, centers: 10}
  # path: s3://my-bucket/vectors/

clustering:
  n_clusters: 10
  # coarsen: spark          # shrink the graph on the workers, even when it would fit on the driver

# output:
#   labels: s3://my-bucket/labels/      # a closing slash gives Parquet parts, written by the tasks
