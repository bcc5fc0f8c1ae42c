"""A real llama.cpp server with a small model, behind a chat template that is as strict as Ministral's or Gemma's.

The first use downloads llama.cpp and the model into the user's cache folder. See ../shared/local-model/README.md.
"""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support.needs import unavailable
from tests.support.postgres import free_port
from tests.support.stores import wait_until

_CONVERTER = Path(__file__).resolve().parents[3] / "shared" / "local-model" / "smol_to_gguf.py"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "chatkeep-tests", "local-model")
_PROGRAM, _WEIGHTS = _CACHE / "llama" / "bin" / "llama-server", _CACHE / "smol.gguf"

_TEMPLATE = r"""
{%- set turns = messages[1:] if messages[0].role == 'system' else messages -%}
{%- for message in turns -%}
    {%- if message.role == 'system' -%}
        {{- raise_exception('Only the first message may be a system message.') -}}
    {%- elif message.role != ('user' if loop.index0 % 2 == 0 else 'assistant') -%}
        {{- raise_exception('Roles must alternate, starting with the user.') -}}
    {%- endif -%}
{%- endfor -%}
{%- for message in messages -%}
    {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
"""


def _install():
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other test processes share the folder.
        if _WEIGHTS.exists():
            return
        if not (_CONVERTER.exists() and shutil.which("micromamba")):
            unavailable("The local model needs ../shared/local-model and micromamba.")
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            python, weights = Path(folder, "bin", "python"), Path(folder, _WEIGHTS.name)
            llama = ["--prefix", _CACHE / "llama", "--override-channels", "--channel=conda-forge", "llama.cpp=*=cpu*"]
            _run("micromamba", "create", "--yes", *llama)
            _run(sys.executable, "-m", "venv", folder)
            _run(python, "-m", "pip", "install", "gguf", "huggingface_hub", "numpy")
            _run(python, _CONVERTER, weights)
            weights.rename(_WEIGHTS)  # Last, so that it marks a whole installation.


def _run(*command):
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
    if done.returncode:
        unavailable(f"The local model could not be installed: {done.stderr[-2000:]}")


class LocalModel:
    """It keeps its port when it is started again."""

    name = "smol"

    def __init__(self, folder, window_tokens):
        _install()
        port, template = free_port(), folder / "strict.jinja"
        template.write_text(_TEMPLATE)
        self.url = f"http://127.0.0.1:{port}/v1"
        self._log = folder / "llama.log"
        options = f"--host 127.0.0.1 --port {port} --ctx-size {window_tokens} --threads 1 --parallel 1 --offline"
        self._command = [_PROGRAM, *options.split(), "--model", _WEIGHTS, "--alias", self.name]
        self._command += ["--jinja", "--chat-template-file", template]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False, verify=False).is_success
        return False
