# 1,797 handwritten digits that ship with scikit-learn, so nothing is downloaded.
#
#   osdsc run THIS.yaml                       in this process, with no Java
#   osdsc run THIS.yaml --master 'local[4]'   on Spark
#   osdsc run THIS.yaml --preset thesis       by the thesis' own method
name: digits

data:
  dataset: digits
  # For your own rows, replace `dataset` with:
  # path: points.csv        # a file, folder or glob, local or s3://; a relative path starts at this file
  # id: customer            # returned beside each label
  # truth: segment          # known classes to score against, if any
  # exclude: [year]         # numeric columns that are not features

clustering:
  n_clusters: 10            # or auto
  seed: 0

# Every combination of these lists is a trial:
# sweep:
#   clustering.n_neighbors: [5, 10, 20]
# repeats: 3

# To run on AWS EMR:
# emr: {s3: "s3://my-bucket/osdsc", region: us-east-1, instance_type: m5.2xlarge, workers: 4}
