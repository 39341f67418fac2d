"""A stand-in for AWS on loopback: EMR is played here, and S3, IAM, STS and EC2 by moto."""
