# A. P. Joshi, "Open Source Distributed Spectral Clustering", tables 5.4 and 5.5 and figure 5.8: CIFAR-10's pixels.
# The images are downloaded from OpenML once. Add --preset thesis for the thesis' method.
name: thesis-cifar10

data:
  dataset: cifar10

clustering:
  n_clusters: 10
  n_neighbors: 10

sweep:
  data.rows: [5000, 8000, 50000]

repeats: 3
