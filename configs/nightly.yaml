# Cluster again on a schedule, and keep the clusters' numbers from one run to the next.
#
#   osdsc run THIS.yaml
name: nightly

data:                       # for tickets: {path: tickets/, id: id, text: text}
  generate: {kind: blobs, n: 10_000, centers: 5, dims: 8}

previous: models/*.npz      # the one written last; the first run starts from scratch
confidence: true

output:                     # {run_id} is the --run-id, or else the run's own name
  model: models/{run_id}.npz
  labels: labels/{run_id}.parquet
  clusters: clusters/{run_id}.csv
