import os
import sys
from typing import NamedTuple

import pytest

from chatkeep.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command's entry point in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("CHATKEEP_") and "_TEST_" not in name]:
        monkeypatch.delenv(name)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["chatkeep", *map(str, args)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return Outcome(1, out, f"{err}{code}\n") if isinstance(code, str) else Outcome(code or 0, out, err)

    return run


@pytest.fixture
def succeeds(run):
    def succeeds(*args):
        outcome = run(*args)
        assert outcome.status == 0, outcome.err
        return outcome.out

    return succeeds


@pytest.fixture
def fails(run):
    """Return the one line that the command fails with."""

    def fails(*args):
        status, out, err = run(*args)
        assert (status, out) == (1, "")
        assert err.startswith("Error: ") and err.removesuffix("\n").isprintable(), err
        return err

    return fails
