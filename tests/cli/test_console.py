import json
import sys

import click
import pytest

from osdsc_cli.console import complain, print_json, print_table, say, warn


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


@pytest.mark.parametrize("show", [say, warn, complain, print_json, lambda text: print_table([[text]])])
def test_control_codes_are_spelt_out(capsys, show):
    name = "a\x1b]0;title\x07\x9b2J\r\u202eb"
    show(name)
    shown = "".join(capsys.readouterr()).strip()
    assert shown.isprintable() and "\\u001b]0;title" in shown
    assert show is not print_json or json.loads(shown) == name
