"""The code of each released format, from this repository's own history."""

import subprocess
from pathlib import Path

from tests.support.needs import unavailable

COMMITS = {1: "6dde01a"}

_ROOT = Path(__file__).resolve().parents[2]


def released_environment(store_format, folder):
    """Variables with which Python imports that release in place of this checkout."""
    archive = subprocess.run(["git", "archive", COMMITS[store_format], "src"], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        unavailable(f"This checkout lacks the commit {COMMITS[store_format]}. Run: git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(Path(folder, "src"))}
