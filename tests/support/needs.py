"""What a test does without something that it needs."""

import os

import pytest


def unavailable(how_to_get):
    """Skip the test on a laptop, and fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(how_to_get)
