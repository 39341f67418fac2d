"""The files that a cluster is given: the job package and the bootstrap action."""

import hashlib
from functools import cache

from osdsc.spark.package import job_files
from osdsc_cli.bundle import bundled

BOOTSTRAP_SCRIPT = "install.sh"
REQUIREMENTS = "requirements.txt"
ACCOUNT_TEMPLATE = "account.yaml"


def bootstrap_file(name: str) -> bytes:
    # A checkout on Windows may have changed the line ends, which bash would not survive.
    return (bundled("bootstrap") / name).read_text().encode()


def digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


@cache
def package_files() -> dict[str, bytes]:
    return job_files() | {name: bootstrap_file(name) for name in (BOOTSTRAP_SCRIPT, REQUIREMENTS)}


def package_address(s3: str) -> str:
    """Named by content, so that one run never replaces the code of another."""
    return f"{s3}/packages/{digest(*package_files().values())}"


def environment_id() -> str:
    """The same for all versions of osdsc that can share a cluster."""
    return digest(bootstrap_file(REQUIREMENTS))


def pins() -> dict[str, str]:
    lines = bootstrap_file(REQUIREMENTS).decode().splitlines()
    return {name: version for name, _, version in (line.partition("==") for line in lines) if version}
