"""Runs on AWS EMR. boto3 is used in this package and nowhere else."""
