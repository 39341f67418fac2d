# A. P. Joshi, "Open Source Distributed Spectral Clustering", table 5.2 and figures 5.1 to 5.3:
# time and memory against the number of points. Add --preset thesis for the thesis' method.
name: thesis-size

data:
  generate: {kind: uniform, n: 1024, dims: 64}

clustering:
  n_clusters: 10            # a guess: the thesis gives none
  n_neighbors: 10

sweep:
  data.generate.n: [1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072, 262144, 524288, 1048576]

repeats: 3
