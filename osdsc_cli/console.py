"""Results go to stdout and progress to stderr: live on a terminal, in plain lines elsewhere."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

_NARROWEST_TEXT = 30
# All but tab and line feed, and the marks that reverse the text after them.
_CONTROL_CODES = (*range(9), *range(11, 32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_SPELT_OUT = {code: f"\\u{code:04x}" for code in _CONTROL_CODES}


def printable(text: str) -> str:
    """Names come from files, and a control code in one would command the terminal."""
    return text.replace("\r\n", "\n").translate(_SPELT_OUT)


def say(message: str) -> None:
    """A line of progress."""
    click.echo(printable(message), file=sys.stderr)  # With err=True it would pass by a live spinner.


def warn(message: str) -> None:
    click.echo(f"{click.style('warning:', fg='yellow', bold=True)} {printable(message)}", err=True)


def complain(message: str) -> None:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {printable(message)}", err=True)


@contextmanager
def progress(title: str = "") -> Iterator[Callable[[str], None]]:
    """Yield a function that shows what is happening now. Saying the same thing twice shows it once."""
    prefix = f"{title}: " if title else ""
    if not sys.stderr.isatty():
        last = ""

        def show(activity: str) -> None:
            nonlocal last
            if activity != last:
                say(prefix + activity)
            last = activity

        yield show
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=None)
        yield lambda activity: bar.update(task, description=printable(prefix + activity))


def print_table(rows: Sequence[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Aligned columns on stdout. On a terminal, a long last column wraps under itself."""
    lines = [[printable(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    indent = sum(width + 2 for width in widths[:-1])
    room = shutil.get_terminal_size().columns - indent if sys.stdout.isatty() else 0
    for number, line in enumerate(lines):
        if room >= _NARROWEST_TEXT:  # A path stays in one piece, to be copied.
            pieces = textwrap.wrap(line[-1], room, break_long_words=False, break_on_hyphens=False)
            line[-1] = ("\n" + " " * indent).join(pieces)
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        click.secho(text, bold=True if header and number == 0 else None)


def print_json(value: object) -> None:
    import json

    click.echo(printable(json.dumps(value, indent=2, ensure_ascii=False)))
