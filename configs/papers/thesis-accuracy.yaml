# A. P. Joshi, "Open Source Distributed Spectral Clustering", table 5.3: the Rand index on two labelled sets.
# The thesis does not say how they were made, so these are Gaussian blobs. Add --preset thesis for its method.
name: thesis-accuracy

data:
  generate: {kind: blobs, n: 5000}

trials:
  - data: {generate: {n: 5000, dims: 100, centers: 5}}
    clustering: {n_clusters: 5, n_neighbors: 7}
  - data: {generate: {n: 10000, dims: 1000, centers: 10}}
    clustering: {n_clusters: 10, n_neighbors: 10}

repeats: 3
