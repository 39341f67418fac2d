data:
  generate: {kind: blobs, n: 90, dims: 3, spread: 0.3}
sweep:
  clustering.n_neighbors: [8, 12]
