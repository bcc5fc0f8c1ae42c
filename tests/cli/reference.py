"""Rewrites the reference in docs/cli.md from the commands' own help: python -m tests.cli.reference"""

from pathlib import Path

import typer
from typer.testing import CliRunner

from chatkeep.cli import app

PAGE = Path(__file__).resolve().parents[2] / "docs" / "cli.md"
_MARK = "<!-- The rest is generated from --help. Regenerate it with: python -m tests.cli.reference -->\n"


def _sections(command, words):
    shown = CliRunner().invoke(app, [*words, "--help"], prog_name="chatkeep", terminal_width=110)
    assert shown.exit_code == 0, shown.output
    yield f"\n### {' '.join(['chatkeep', *words])}\n\n```text\n{shown.output}```\n"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _sections(subcommand, [*words, name])


def current_page():
    written, mark, _ = PAGE.read_text().partition(_MARK)
    assert mark, f"{PAGE.name} has lost the line: {_MARK}"
    return "".join([written, mark, *_sections(typer.main.get_command(app), [])])


if __name__ == "__main__":
    PAGE.write_text(current_page())
