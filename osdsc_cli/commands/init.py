import shlex
from pathlib import Path

import click

from osdsc.errors import InputError
from osdsc_cli.bundle import bundled

SCHEMA = "osdsc.schema.json"
_SCHEMA_HINT = f"# yaml-language-server: $schema={SCHEMA}\n"


def examples() -> dict[str, Path]:
    folder = bundled("configs")
    return {str(path.relative_to(folder).with_suffix("")): path for path in sorted(folder.rglob("*.yaml"))}


@click.command()
@click.argument("path", default="osdsc.yaml", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--example", default="digits", show_default=True, type=click.Choice(list(examples())))
def init(path: Path, example: str) -> None:
    """Write a commented config to PATH (osdsc.yaml), with a JSON Schema beside it for editors.

    \b
      osdsc init
      osdsc init sizes.yaml --example papers/thesis-size
    """
    from osdsc.io import storage

    if path.exists():
        raise InputError(f"{path} already exists: name another file, as in `osdsc init other.yaml`")
    storage.write_bytes(str(path.with_name(SCHEMA)), (bundled("configs") / SCHEMA).read_bytes())
    command = f"osdsc run {shlex.quote(str(path))}"
    text = examples()[example].read_text(encoding="utf-8").replace("osdsc run THIS.yaml", command)
    storage.write_bytes(str(path), (_SCHEMA_HINT + text).encode())
    click.echo(f"Wrote {path} and {SCHEMA}. Next: {command}")
