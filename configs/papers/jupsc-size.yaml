# Z. Huo, G. Mei, G. Casolla and F. Giampaolo, juPSC (doi:10.1016/j.jpdc.2020.01.003), tables 5 and 6:
# time against the number of points. Add --preset jupsc for the paper's method.
name: jupsc-size

data:
  generate: {kind: blobs, n: 100_000, dims: 6, centers: 3}      # a guess: the paper says only that they are random

clustering:
  n_clusters: 3

sweep:
  data.generate.n: [100_000, 200_000, 300_000, 400_000]

repeats: 3
