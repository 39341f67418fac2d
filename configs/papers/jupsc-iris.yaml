# Z. Huo, G. Mei, G. Casolla and F. Giampaolo, juPSC (doi:10.1016/j.jpdc.2020.01.003), tables 3 and 4:
# Iris by all four columns and by the two petal columns, for the default method, juPSC's and k-means.
name: jupsc-iris

data:
  dataset: iris

clustering:
  n_clusters: 3

trials:
  - {}
  - {clustering.preset: jupsc}
  - {clustering.method: kmeans, clustering.scale: none}

sweep:
  data.columns: [[], [petal_length, petal_width]]

repeats: 3
