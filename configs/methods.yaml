# `trials` lists the combinations one by one, for when their product would make no sense.
#
#   osdsc run THIS.yaml
name: methods

data:
  dataset: digits

clustering:
  n_clusters: 10

trials:
  - {}                                      # the default method
  - {clustering.preset: thesis}
  - {clustering.preset: jupsc}
  - {clustering.solver: nystrom, clustering.assign_labels: qr}
  - {clustering.method: kmeans}             # the baseline to beat
