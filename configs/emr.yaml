# Two trials on one EMR cluster, which ends after the second. Fill in the emr section first.
#
#   osdsc run THIS.yaml --dry-run         the hourly price and a recommended size; nothing is billed
#   osdsc run THIS.yaml
#   osdsc run THIS.yaml --master none     the same trials on this machine
name: emr

data:
  generate: {kind: subspaces, n: 1_000_000, dims: 64, centers: 10}
  # path: s3://my-bucket/vectors/       # a local path is uploaded for you

clustering:
  n_clusters: 10

sweep:
  clustering.n_neighbors: [10, 20]

# output:
#   labels: s3://my-bucket/labels/      # Parquet parts, then a _SUCCESS marker

emr:
  # Replace these with the stack's Config output. docs/emr.md shows how to create it.
  s3: s3://my-bucket/osdsc
  region: us-east-1
  subnet: subnet-0123456789abcdef0
  security_groups: {primary: sg-0123456789abcdef0, workers: sg-0123456789abcdef0}
  service_role: my-service-role
  instance_profile: my-node-profile

  instance_type: m5.2xlarge             # m7g.2xlarge is the Graviton equivalent
  workers: 2
  deadline_minutes: 30                  # of each trial, enforced on the cluster
  # profile: work
  # spot: true
  # tags: {team: search}
