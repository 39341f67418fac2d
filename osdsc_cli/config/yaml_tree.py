"""YAML as people type it. A scalar stays text until a setting says what it is, and remembers where it was written."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from osdsc.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # After aliases are expanded.
MAX_DEPTH = 32

Model = TypeVar("Model", bound=BaseModel)

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Node:
    value: "dict[str, Node] | list[Node] | str"
    where: str  # File and line, or the option.
    quoted: bool = False
    folder: Path = Path()  # Where a relative path starts.


def read_yaml(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES:,} bytes that a config may be")
    return _parse(content, f"{path}, line {{line}}", path.parent)


def parse_option(text: str, option: str) -> Node:
    """The value of a command-line option: a YAML list, mapping or quoted string, or else the text as it stands."""
    return _parse(text, option, Path()) if text.startswith(("[", "{", '"', "'")) else Node(text, option)


def _parse(source: bytes | str, place: str, folder: Path) -> Node:
    import yaml

    n_values = 0

    def where(mark: Any) -> str:
        return place.replace("{line}", str(mark.line + 1 if mark else 1))

    def convert(node: yaml.Node, at: str, depth: int) -> Node:
        nonlocal n_values
        n_values += 1
        if n_values > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"{MAX_VALUES:,} values" if n_values > MAX_VALUES else f"{MAX_DEPTH} levels"
            raise InputError(f"{at}: with its aliases expanded, the config passes the limit of {limit}")
        if isinstance(node, yaml.ScalarNode):
            return Node(node.value, at, node.style is not None, folder)
        if isinstance(node, yaml.SequenceNode):
            return Node([convert(item, where(item.start_mark), depth + 1) for item in node.value], at)
        entries: dict[str, Node] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where(key.start_mark)}: a key must be a name")
            if key.value in entries:
                raise InputError(f"{where(key.start_mark)}: the key {key.value} is given twice")
            entries[key.value] = convert(value, where(key.start_mark), depth + 1)
        if merge := entries.pop("<<", None):
            for base in merge.value if isinstance(merge.value, list) else [merge]:
                entries = entries_of(base, "<<") | entries
        return Node(entries, at)

    try:
        root = yaml.compose(source, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{where(error.problem_mark)}: not valid YAML: {error.problem}{_hint(error)}") from error
    except yaml.reader.ReaderError as error:
        line = source[: error.position].count(b"\n") + 1 if isinstance(source, bytes) else 1
        raise InputError(f"{place.replace('{line}', str(line))}: not UTF-8 text: {error.reason}") from error
    except RecursionError:
        raise InputError(f"{where(None)}: the config passes the limit of {MAX_DEPTH} levels") from None
    return Node({}, where(None)) if root is None else convert(root, where(root.start_mark), 0)


def _hint(error: Any) -> str:
    """Name a character that cannot be seen, or else where the broken construct began."""
    mark = error.problem_mark
    if mark.buffer[mark.pointer] == "\t":
        return "; YAML needs spaces, not tabs"
    if (place := mark.buffer.rfind("\N{NO-BREAK SPACE}", 0, mark.pointer)) >= 0:
        return f"; line {len(mark.buffer[: place + 1].splitlines())} has a no-break space, as pasted from a web page"
    return f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""


def entries_of(node: Node, key: str) -> dict[str, Node]:
    if node.value == "":
        return {}
    if not isinstance(node.value, dict):
        raise InputError(f"{node.where}: {key or 'a config'} must hold `key: value` pairs")
    return node.value


def with_value(tree: Node, path: tuple[str, ...], value: Node) -> Node:
    """A copy of the tree with `value` at `path`."""
    if not path:
        return value
    entries = tree.value if isinstance(tree.value, dict) else {}
    child = with_value(entries.get(path[0], Node({}, value.where)), path[1:], value)
    return replace(tree, value=entries | {path[0]: child})


def node_at(tree: Node, path: Iterable[str | int]) -> Node:
    """The deepest node that exists along the path."""
    for step in path:
        if isinstance(tree.value, dict) and step in tree.value:
            tree = tree.value[str(step)]
        elif isinstance(tree.value, list) and isinstance(step, int):
            tree = tree.value[step]
    return tree


def alternatives(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for argument in get_args(annotation) for kind in alternatives(argument)]
    return [annotation]


def section_of(annotation: Any) -> type[BaseModel] | None:
    kinds = [kind for kind in alternatives(annotation) if isinstance(kind, type)]
    return next((kind for kind in kinds if issubclass(kind, BaseModel)), None)


def _item_type(annotation: Any) -> Any:
    for kind in alternatives(annotation):
        if get_origin(kind) in (list, tuple, dict):
            return get_args(kind)[1 if get_origin(kind) is dict else 0]
    return Any


def _field_type(annotation: Any, path: tuple[str, ...], where: str) -> Any:
    """The type of the last key of `path`, within a mapping of this annotation."""
    section = section_of(annotation)
    if section is None:
        return _item_type(annotation)
    *parents, name = path
    if name in section.model_fields:
        return section.model_fields[name].annotation
    raise InputError(f"{where}: unknown key {'.'.join(path)}; {_suggestion(section, name, parents)}")


def _suggestion(section: type[BaseModel], name: str, parents: list[str]) -> str:
    # A key is as often in the wrong section as misspelt. The section's own keys come last, and so win.
    known = {
        inner: f"{outer}.{inner}"
        for outer, field in section.model_fields.items()
        if (below := section_of(field.annotation))
        for inner in below.model_fields
    } | {key: key for key in section.model_fields}
    outer, _, inner = name.partition(".")
    if outer in section.model_fields:
        return f"write {inner} inside `{outer}:`, since only sweep, trials and --set take dotted keys"
    wanted = "n_clusters" if name == "k" else name.lower().rpartition(".")[2]
    if nearest := difflib.get_close_matches(wanted, known, n=1):
        return f"did you mean {'.'.join([*parents, known[nearest[0]]])}?"
    return f"the keys are {', '.join(section.model_fields)}"


def locate(model: type[BaseModel], key: str, where: str) -> tuple[tuple[str, ...], Any]:
    """The path and type of a dotted key. Within a free mapping, such as Spark's properties, dots are part of a name."""
    annotation: Any = model
    path: tuple[str, ...] = ()
    names = key.split(".")
    while names:
        free = not section_of(annotation) and _item_type(annotation) is not Any
        path, names = ((*path, ".".join(names)), []) if free else ((*path, names[0]), names[1:])
        annotation = _field_type(annotation, path, where)
    return path, annotation


def _plain(node: Node, annotation: Any, path: tuple[str, ...]) -> Any:
    if isinstance(node.value, dict):
        return {
            key: _plain(child, _field_type(annotation, (*path, key), child.where), (*path, key))
            for key, child in node.value.items()
        }
    if isinstance(node.value, list):
        return [_plain(item, _item_type(annotation), path) for item in node.value]
    text, kinds = node.value, alternatives(annotation)
    if node.quoted:
        return text
    if any(text.lower() in get_args(kind) for kind in kinds if get_origin(kind) is Literal):
        return text.lower()
    if not text and (section_of(annotation) or any(get_origin(kind) is dict for kind in kinds)):
        return {}
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if Any in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if {Any, int, float} & set(kinds) and _NUMBER.fullmatch(text) and len(text) < 100:
        return float(text) if set(text) & set(".eE") else int(text)
    return text


def validate(model: type[Model], tree: Node) -> Model:
    """Build the settings, or raise one line with the file, the line and the key at fault."""
    entries_of(tree, "")
    try:
        return model.model_validate(_plain(tree, model, ()))
    except ValidationError as error:
        raise InputError(_explain(error, tree)) from None


def _explain(error: ValidationError, tree: Node) -> str:
    # A union fails once for each member, at a location that ends in the member's name.
    first, *others = error.errors()
    node = node_at(tree, first["loc"])
    path = first["loc"]
    if first["type"] == "missing":
        return f"{node.where}: {'.'.join(map(str, path))} is required"
    while path and node_at(tree, path[:-1]) is node:
        path = path[:-1]
    problems = [
        first,
        *(other for other in others if node_at(tree, other["loc"]) is node and isinstance(node.value, str)),
    ]
    if first["type"] == "value_error":
        message = str(first.get("ctx", {})["error"])
    elif first["type"] == "model_type":
        message = "must hold `key: value` pairs"
    else:
        wanted = (problem["msg"].removeprefix("Input should be ").partition(", unable")[0] for problem in problems)
        message = " or ".join(dict.fromkeys(wanted))
        message = f"should be {message}" if first["msg"].startswith("Input should be ") else message
        message += f", not {node.value[:80]!r}" if isinstance(node.value, str) else ""
    return ": ".join(filter(None, (node.where, ".".join(map(str, path)), message)))
