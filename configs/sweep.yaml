# Every combination of the lists is a trial, and each is repeated with seeds 0, 1 and 2.
# Stop it whenever you like: the same command does only the trials that are left.
#
#   osdsc run THIS.yaml --out runs/sweep
name: sweep

data:
  generate: {kind: moons, n: 10_000}

clustering:
  n_clusters: 2

sweep:
  data.generate.n: [1e4, 1e5]
  clustering.method: [spectral, kmeans]

repeats: 3
