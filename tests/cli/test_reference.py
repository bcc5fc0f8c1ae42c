from tests.cli.reference import PAGE, current_page


def test_the_manual_has_the_current_help_of_every_command():
    assert PAGE.read_text() == current_page(), "Regenerate it with: python -m tests.cli.reference"
