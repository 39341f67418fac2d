# A. P. Joshi, "Open Source Distributed Spectral Clustering", figures 5.4 and 5.5:
# time against the number of dimensions. Add --preset thesis for the thesis' method.
name: thesis-dimensions

data:
  generate: {kind: uniform, n: 65536, dims: 16}

clustering:
  n_clusters: 10            # a guess: the thesis gives none
  n_neighbors: 10

sweep:
  data.generate.dims: [16, 32, 64, 128, 256, 512, 1024, 2048, 4096]

repeats: 3
