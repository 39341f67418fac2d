"""What AWS can answer, sorted by what the user should do about it."""

from osdsc.errors import InputError, OsdscError
from osdsc_cli.exit_codes import AWS_FAILED


class AwsError(OsdscError):
    """AWS failed, and a retry may work."""

    exit_code = AWS_FAILED


class Throttled(AwsError):
    """AWS did nothing, because it was asked too often."""


class LoginExpired(AwsError):
    """AWS did nothing, and will not until the user logs in again."""


class Refused(InputError):
    """AWS did nothing, and would refuse the same request again."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Denied(Refused):
    """The caller lacks a permission."""
