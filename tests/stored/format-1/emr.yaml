data:
  generate: {kind: blobs, n: 90, dims: 3, spread: 0.3}
sweep:
  clustering.n_neighbors: [8, 12]
emr: {s3: 's3://bucket/osdsc', region: us-east-1, instance_type: m5.xlarge, idle_minutes: 10080}
