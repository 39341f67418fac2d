# With `model`, a run labels rows instead of clustering them. The `save-model` example writes this model.
#
#   osdsc run THIS.yaml
name: predict

model: moons-model.npz

data:
  generate: {kind: moons, n: 1e6, seed: 1}
