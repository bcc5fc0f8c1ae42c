"""An environment for each peer, since their dependencies conflict with each other's."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / ".venv-peers"
_UV = "uv==0.14.0"


def install(name, requirements, python):
    """Return the folder of the environment's programs. `python` is a path, or a version to find on PATH."""
    environment = FOLDER / name
    stamp, wanted = environment / "installed", "\n".join(requirements)
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {name} into {environment} ...", file=sys.stderr)
        uv = FOLDER / "uv" / "bin" / "uv"
        if not uv.exists():
            _run(sys.executable, "-m", "pip", "install", "--target", FOLDER / "uv", _UV)
        _run(uv, "venv", "--clear", "--no-project", "--no-python-downloads", "--python", python, environment)
        # Compiled now, so that no peer pays for it while it is timed.
        _run(uv, "pip", "install", "--compile-bytecode", "--python", environment / "bin" / "python", *requirements)
        stamp.write_text(wanted)
    return environment / "bin"


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
