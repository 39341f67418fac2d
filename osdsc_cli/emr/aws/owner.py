"""Whose a cluster is. An ARN does not always say: colleagues share a role, and its session names come and go."""

import hashlib
import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple, Self

from osdsc_cli.console import warn

OWNER_TAG, OWNER_ID_TAG = "osdsc:owner", "osdsc:owner-id"
# An IAM user, the root user, or a session that Identity Center has named after its user.
_PERSONAL_ARN = r":(user/.*|root|assumed-role/AWSReservedSSO_.*)$"


class Owner(NamedTuple):
    arn: str
    id: str  # The same in each session of one person, and different for any other.

    @classmethod
    def of(cls, arn: str) -> Self:
        name = os.environ.get("OSDSC_OWNER", "")
        if re.search(_PERSONAL_ARN, arn):
            person = arn, name
        else:
            person = arn.rpartition("/")[0], name or _name_on_this_machine()
        return cls(arn, hashlib.sha256("\n".join(person).encode()).hexdigest()[:16])

    @property
    def tags(self) -> dict[str, str]:
        return {OWNER_TAG: self.arn, OWNER_ID_TAG: self.id}

    def owns(self, tags: dict[str, str]) -> bool:
        """A cluster that 0.1.0 started has only the ARN."""
        return tags[OWNER_ID_TAG] == self.id if OWNER_ID_TAG in tags else tags.get(OWNER_TAG) == self.arn


def _name_on_this_machine() -> str:
    """Random, since two people may well both be ubuntu at localhost."""
    path, name = (
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "osdsc", "owner"),
        secrets.token_hex(8),
    )
    try:
        if not path.exists() or not path.stat().st_size:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:  # Of two processes that both get here, the first one's line counts.
                file.write(f"{name}\n")
        return path.read_text().partition("\n")[0]
    except OSError as error:
        warn(f"cannot keep {path} ({error.strerror}): set OSDSC_OWNER, or a later command will not know your clusters")
        return name
