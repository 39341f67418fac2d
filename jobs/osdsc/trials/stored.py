"""Reading run.json, trial.json, result.json and launches.json, whichever version of osdsc wrote them.

Adding a setting or changing a default needs nothing here. To rename a setting, or to change a record in any other way,
raise FORMAT and add the migration from the format before.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from osdsc.errors import InputError
from osdsc.trials import format_1

FORMAT = 2

Kind = Literal["run", "trial", "result", "launches"]
Fields = dict[str, Any]
Record = TypeVar("Record", bound=BaseModel)


class Migration(NamedTuple):
    """From one format to the next."""

    renamed: Mapping[str, str] = {}  # A field's new name by its old dotted key, as in {"clustering.trees": "tables"}.
    completed: Mapping[str, Callable[[Fields], Fields]] = {}  # The fields that each kind of record gains.


MIGRATIONS = {
    1: Migration(
        renamed={"trial.portrait": "overview", "result.portrait": "overview"},
        completed={"trial": format_1.task_of, "run": lambda run: {"defaults": format_1.DEFAULTS}},
    ),
}


def read_record(record: type[Record], kind: Kind, content: bytes, origin: str) -> Record:
    """A stored record in today's format. `origin` names it in errors."""
    try:
        fields = json.loads(content)
        version = fields["format"]
        if version in (*MIGRATIONS, FORMAT):
            for older in range(version, FORMAT):
                fields = _migrate(fields, kind, older)
            return record.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{origin} is damaged, or is from a later version of osdsc") from error
    raise InputError(f"{origin} has format {version}, and this osdsc reads formats up to {FORMAT}")


def _migrate(value: Any, path: str, version: int) -> Any:
    """Records hold other records, and a sweep holds settings under dotted keys, so every level is visited."""
    if isinstance(value, list):
        return [_migrate(item, path, version) for item in value]
    if not isinstance(value, dict):
        return value
    migration, fields = MIGRATIONS[version], {}
    for key, item in value.items():
        name = next((new for old, new in migration.renamed.items() if f".{path}.{key}".endswith(f".{old}")), None)
        section, dot, _ = key.rpartition(".")
        fields[section + dot + name if name else key] = _migrate(item, f"{path}.{key}", version)
    if fields.get("format") == version:
        complete = migration.completed.get(path.rpartition(".")[2])
        fields |= {"format": version + 1} | (complete(fields) if complete else {})
    return fields
