import sys

import click
import pytest

from osdsc_cli.console import print_table


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_text_wraps_under_itself_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    print_table([("note", "word " * 9 + "end"), ("path", "a-b/" * 20)])
    between = "\n      " if is_terminal else " "
    assert (
        click.unstyle(capsys.readouterr().out)
        == f"note  {'word ' * 6}word{between}word word end\npath  {'a-b/' * 20}\n"
    )
