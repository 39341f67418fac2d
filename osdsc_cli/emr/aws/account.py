"""One set of credentials, and every call to AWS made with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from botocore import exceptions, xform_name
from botocore.config import Config

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc_cli.emr.aws.errors import AwsError, Denied, LoginExpired, Refused, Throttled
from osdsc_cli.emr.aws.owner import Owner

Request = dict[str, Any]

# These take no idempotency token, so botocore must never send one twice.
_SENT_ONCE = ("RunJobFlow", "AddJobFlowSteps")
_ATTEMPTS = {"sts": 3, "pricing": 1}
_USUAL_ATTEMPTS = 6

_EXPIRED_CODES = ("ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired")
_EXPIRED_ERRORS = (exceptions.SSOError, exceptions.TokenRetrievalError, exceptions.CredentialRetrievalError)
_UNKNOWN_KEY_CODES = ("InvalidClientTokenId", "InvalidAccessKeyId", "UnrecognizedClientException", "AuthFailure")
_THROTTLED_CODES = ("Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException", "SlowDown")
_S3_PERMISSIONS = {"HeadBucket": "ListBucket", "ListObjectsV2": "ListBucket", "HeadObject": "GetObject"}


def split(address: str) -> dict[str, str]:
    bucket, _, key = address.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


def known_profile(profile: str | None) -> str | None:
    """A profile that a run was started with, if this machine has it too."""
    return profile if profile in botocore.session.Session().available_profiles else None


class Account:
    """An AWS account in one region, as one caller sees it."""

    def __init__(self, region: str | None, profile: str | None) -> None:
        core = botocore.session.Session()
        try:
            self._session = boto3.Session(botocore_session=core, region_name=region, profile_name=profile)
        except exceptions.BotoCoreError as error:
            raise InputError(f"{error}: `aws configure list-profiles` shows those that exist") from error
        self.profile: str | None = core.profile
        self._region: str | None = self._session.region_name
        self._clients: dict[tuple[str, str, int], Any] = {}
        storage.use_session(core)

    @property
    def region(self) -> str:
        if not self._region:
            raise InputError("no AWS region: set emr.region or --region, or give the profile one")
        return self._region

    @region.setter
    def region(self, region: str) -> None:
        self._region = region

    @cached_property
    def caller(self) -> str:
        """The ARN of whoever holds the credentials."""
        return self.call("sts", "GetCallerIdentity")["Arn"]

    @cached_property
    def owner(self) -> Owner:
        return Owner.of(self.caller)

    @property
    def id(self) -> str:
        return self.caller.split(":")[4]

    def __str__(self) -> str:
        return f"account {self.id}, region {self.region}"

    def call(self, service: str, operation: str, **request: Any) -> dict[str, Any]:
        with self._explained(service, operation, request.get("Bucket")):
            return getattr(self._client(service, operation), xform_name(operation))(**request)

    def items(self, service: str, operation: str, field: str, **request: Any) -> list[Any]:
        """A whole listing, however many pages it has."""
        with self._explained(service, operation, request.get("Bucket")):
            pages = self._client(service, operation).get_paginator(xform_name(operation)).paginate(**request)
            return [item for page in pages for item in page.get(field, [])]

    def fetch(self, address: str) -> dict[str, Any] | None:
        """An object's reply with its Body read, or None if there is no such object."""
        try:
            reply = self.call("s3", "GetObject", **split(address))
        except Refused as refusal:
            if refusal.code == "NoSuchKey":
                return None
            raise
        with self._explained("s3", "GetObject"):
            return reply | {"Body": reply["Body"].read()}

    def read(self, address: str) -> bytes | None:
        return reply["Body"] if (reply := self.fetch(address)) else None

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of every object whose address starts like this."""
        bucket, key = split(prefix).values()
        objects = self.items("s3", "ListObjectsV2", "Contents", Bucket=bucket, Prefix=key)
        return {f"s3://{bucket}/{item['Key']}": item["Size"] for item in objects}

    def upload(self, content: bytes | Path, address: str) -> None:
        if isinstance(content, bytes):
            self.call("s3", "PutObject", Body=content, **split(address))
            return
        with content.open("rb") as stream, self._explained("s3", "PutObject", split(address)["Bucket"]):
            self._client("s3").upload_fileobj(stream, **split(address))

    def download(self, address: str, path: str) -> None:
        with storage.replacing(path) as stream, self._explained("s3", "GetObject", split(address)["Bucket"]):
            self._client("s3").download_fileobj(Fileobj=stream, **split(address))

    def _client(self, service: str, operation: str = "") -> Any:
        attempts = 1 if operation in _SENT_ONCE else _ATTEMPTS.get(service, _USUAL_ATTEMPTS)
        # Any region can read a run's record, which names its own. Few serve prices, and each of those has them all.
        region = {"pricing": "us-east-1", "s3": self._region or "us-east-1", "sts": self._region or "us-east-1"}
        key = service, region.get(service) or self.region, attempts
        if key not in self._clients:
            config = Config(retries={"mode": "standard", "total_max_attempts": attempts}, connect_timeout=10)
            self._clients[key] = self._session.client(*key[:2], config=config)
        return self._clients[key]

    @contextmanager
    def _explained(self, service: str, operation: str, bucket: str | None = None) -> Iterator[None]:
        action = f"{'elasticmapreduce' if service == 'emr' else service}:{_S3_PERMISSIONS.get(operation, operation)}"
        action += f" on the bucket {bucket}" if bucket else ""
        try:
            yield
        except exceptions.ClientError as error:
            raise self._sorted(error.response, action) from error
        except _EXPIRED_ERRORS as error:
            raise self._expired() from error
        except RuntimeError as error:  # How botocore reports keys that are past AWS_CREDENTIAL_EXPIRATION.
            if "expired" not in str(error):
                raise
            raise self._expired() from error
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError) as error:
            raise Refused("no AWS credentials: run `aws configure` or `aws configure sso`, or set a profile") from error
        except (exceptions.ParamValidationError, exceptions.InvalidConfigError) as error:
            raise Refused(f"{action}: {error}") from error
        except exceptions.BotoCoreError as error:
            raise AwsError(f"{action} failed: {error}") from error

    def _sorted(self, reply: dict[str, Any], action: str) -> Exception:
        code, message = reply["Error"].get("Code", ""), reply["Error"].get("Message", "")
        status = reply["ResponseMetadata"].get("HTTPStatusCode", 500)
        if code in _EXPIRED_CODES:
            return self._expired()
        if code in _THROTTLED_CODES:
            return Throttled(f"AWS keeps throttling {action}")
        if status >= 500 or code == "RequestTimeout":
            return AwsError(f"{action} failed: {code}: {message}")
        # AWS's own text for these can quote the signed request, session token included.
        if code in _UNKNOWN_KEY_CODES or "Signature" in code:
            return Refused(f"AWS does not accept these credentials ({code}): check the keys and the clock", code)
        if status == 403 or code.startswith(("AccessDenied", "Unauthorized")):
            return Denied(f"permission is missing for {action}: {message}", code)
        return Refused(f"AWS refused {action}: {message}", code)

    def _expired(self) -> LoginExpired:
        command = "aws sso login" + (f" --profile {self.profile}" if self.profile else "")
        return LoginExpired(f"your AWS login has expired: run `{command}`, or renew your keys")
