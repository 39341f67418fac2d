# Cluster a sample and save a model, which the `predict` example then applies to more rows.
#
#   osdsc run THIS.yaml
name: save-model

data:
  generate: {kind: moons, n: 10_000}

clustering:
  n_clusters: 2

output:                     # a run never replaces these files: move them before you run it again
  model: moons-model.npz
  embedding: moons-embedding.npz
