# A. P. Joshi, "Open Source Distributed Spectral Clustering", figure 5.6:
# time against the number of workers. Add --preset thesis for the thesis' method.
# This starts five EMR clusters and ends each. Fill in the emr section, and see the price first with --dry-run.
name: thesis-workers

data:
  generate: {kind: uniform, n: 65536, dims: 64}

clustering:
  n_clusters: 10            # a guess: the thesis gives none
  n_neighbors: 10

sweep:
  emr.workers: [4, 5, 6, 7, 8]

repeats: 3

emr:
  # Replace these with the stack's Config output. docs/emr.md shows how to create it.
  s3: s3://my-bucket/osdsc
  region: us-east-1
  subnet: subnet-0123456789abcdef0
  security_groups: {primary: sg-0123456789abcdef0, workers: sg-0123456789abcdef0}
  service_role: my-service-role
  instance_profile: my-node-profile

  instance_type: c5.2xlarge # 8 vCPUs and 16 GiB, near the thesis' 8 and 15
