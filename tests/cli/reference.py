"""Writes the settings reference and the JSON Schema from the models: `python -m tests.cli.reference`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.json_schema import GenerateJsonSchema

from osdsc_cli.config.experiment import Config
from osdsc_cli.config.yaml_tree import alternatives, section_of

ROOT = Path(__file__).parents[2]
SCHEMA, PAGE = ROOT / "configs" / "osdsc.schema.json", ROOT / "docs" / "configs.md"
MARK = "<!-- The rest is written from the settings' definitions, by `python -m tests.cli.reference`. -->\n"
WORDS = {
    int: "integer",
    float: "number",
    str: "text",
    bool: "true, false",
    dict: "mapping",
    list: "list",
    tuple: "list",
}


class EditorSchema(GenerateJsonSchema):
    def int_schema(self, schema):
        # Editors follow YAML 1.2, to which 1_000_000 is a string.
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^\d+((_\d+)*|[eE]\d+)$"}

    def field_title_should_be_set(self, schema):
        return False


def schema():
    body = Config.model_json_schema(schema_generator=EditorSchema)
    return json.dumps({"$schema": EditorSchema.schema_dialect, **body}, indent=1) + "\n"


def _values(annotation):
    words = []
    for kind in alternatives(annotation):
        if get_origin(kind) is Literal:
            words += [f"`{choice}`" for choice in get_args(kind)]
        elif kind is not type(None):
            words.append("section" if section_of(kind) else WORDS[get_origin(kind) or kind])
    return ", ".join(words)


def _default(field):
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, (), [], {}):
        return ""
    return f"`{str(field.default).lower() if isinstance(field.default, bool) else field.default}`"


def _tables(section, prefix=""):
    fields = section.model_fields
    yield f"\n### {f'`{prefix[:-1]}`' if prefix else 'Top level'}\n\n"
    yield "| key | values | default | meaning |\n|---|---|---|---|\n"
    for name, field in fields.items():
        yield f"| `{name}` | {_values(field.annotation)} | {_default(field)} | {field.description} |\n"
    for name, field in fields.items():
        if below := section_of(field.annotation):
            yield from _tables(below, f"{prefix}{name}.")


def page():
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(_tables(Config))


if __name__ == "__main__":
    SCHEMA.write_text(schema())
    PAGE.write_text(page())
