# A. P. Joshi, "Open Source Distributed Spectral Clustering", table 5.5 and figure 5.7: MNIST's training images.
# They are downloaded from OpenML once. Add --preset thesis for the thesis' method.
name: thesis-mnist

data:
  dataset: mnist
  rows: 60000

clustering:
  n_clusters: 10
  n_neighbors: 10

repeats: 3
