data:
  generate: {kind: blobs, n: 90, dims: 3, spread: 0.3}
clustering: {n_clusters: 3}
repeats: 2
