"""What became of each cluster since an earlier model."""

from dataclasses import dataclass
from typing import Literal, get_args

from osdsc.runtime.wording import listed

Kind = Literal["new", "split", "merged", "gone", "grown", "shrunk", "steady"]
NOTABLE: tuple[Kind, ...] = get_args(Kind)[:-1]


@dataclass(frozen=True)
class Change:
    """A cluster was `split` from the cluster `other`, or `merged` into it. Growth is in its share of the rows."""

    cluster: int
    kind: Kind
    rows_before: int
    rows: int
    other: int | None = None
    name_before: str = ""  # Its keywords in the earlier model.

    @property
    def relation(self) -> str:
        return {"split": f"split from {self.other}", "merged": f"merged into {self.other}"}.get(self.kind, self.kind)


def by_kind(changes: list[Change]) -> dict[Kind, list[Change]]:
    """The notable changes, those of most rows first."""
    ranked = sorted(changes, key=lambda change: -max(change.rows, change.rows_before))
    return {kind: some for kind in NOTABLE if (some := [change for change in ranked if change.kind == kind])}


def tally(changes: list[Change]) -> str:
    carried = sum(bool(change.rows and change.rows_before) for change in changes)
    earlier = sum(bool(change.rows_before) for change in changes)
    counts = listed(f"{len(some):,} {kind}" for kind, some in by_kind(changes).items())
    return f"{carried:,} of {earlier:,} clusters keep their numbers; {counts or 'nothing else has changed'}"
