"""The `chatkeep` command."""

import io
import sys
from typing import cast

import typer

from chatkeep import __version__
from chatkeep.cli import keys, operate, read, search, serve, transfer
from chatkeep.cli.output import one_line
from chatkeep.model.errors import ChatkeepError

app = typer.Typer(
    name="chatkeep",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    serve.serve,
    read.sessions,
    read.show,
    search.search,
    operate.erase,
    operate.backup,
    operate.copy,
    operate.check,
    operate.migrate,
    operate.index,
):
    app.command()(command)
app.command("import")(transfer.import_files)
app.command()(transfer.export)
app.add_typer(keys.app, name="keys")


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"chatkeep {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """The chat-history service for AI agents."""


def main() -> None:
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="chatkeep")
    except ChatkeepError as error:
        sys.exit(f"Error: {one_line(error.message)}")
