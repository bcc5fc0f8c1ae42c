"""Which store and which user a command works on."""

import pytest
import typer

from chatkeep.cli import app

NEED_A_STORE = [
    ["sessions", "--user", "ann"],
    ["show", "trip", "--user", "ann"],
    ["erase", "--user", "ann", "--yes"],
    ["keys", "list"],
    ["keys", "revoke", "ck_1"],
    ["backup", "backup.db"],
    ["copy", "copy.db"],
    ["check"],
]


def test_every_command_takes_db_and_user_comes_with_app():
    commands = typer.main.get_command(app).commands
    for command in [leaf for one in commands.values() for leaf in getattr(one, "commands", {"": one}).values()]:
        options = {option.opts[0]: option for option in command.params}
        assert options["--db"].envvar == "CHATKEEP_DB"
        assert "--user" not in options or "--app" in options


def test_other_commands_do_not_create_a_store(fails, store, tmp_path):
    for command in NEED_A_STORE * 2:
        assert "no Chatkeep store" in fails(*command, "--db", store)
    assert not list(tmp_path.iterdir())


def test_the_default_store_is_in_the_current_folder_and_copy_creates_its_target(succeeds, tmp_path):
    succeeds("keys", "create", "--service")
    succeeds("copy", "copy.db")
    assert {path.name for path in tmp_path.iterdir()} == {"chatkeep.db", "copy.db"}


@pytest.mark.parametrize("location", [".", "notes.txt", "notes.txt/db", "", "two\nlines\x1b[2J"])
def test_a_location_that_is_no_store_is_one_line(fails, tmp_path, location):
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    fails("keys", "list", "--db", location)


def test_app_is_needed_once_the_name_exists_outside_default(succeeds, fails, store, monkeypatch):
    monkeypatch.setenv("CHATKEEP_DB", store)
    succeeds("keys", "create", "--user", "ann")
    succeeds("sessions", "--user", "ann")
    assert 'no user "bob"' in fails("sessions", "--user", "bob")
    assert 'no user "ann" in the app "shop"' in fails("sessions", "--user", "ann", "--app", "shop")
    succeeds("keys", "create", "--user", "ann", "--app", "shop")
    for command in (["sessions"], ["show", "trip"], ["erase", "--yes"], ["keys", "create"]):
        assert "default, shop. Choose one with --app" in fails(*command, "--user", "ann")
    succeeds("sessions", "--user", "ann", "--app", "default")
