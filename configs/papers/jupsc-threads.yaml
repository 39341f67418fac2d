# Z. Huo, G. Mei, G. Casolla and F. Giampaolo, juPSC (doi:10.1016/j.jpdc.2020.01.003), table 6 and figure 7:
# serial against parallel, up to the paper's 24 cores. Add --preset jupsc for the paper's method.
name: jupsc-threads

data:
  generate: {kind: blobs, n: 400_000, dims: 6, centers: 3}

clustering:
  n_clusters: 3

sweep:
  clustering.threads: [1, 2, 4, 8, 16, 24]

repeats: 3
