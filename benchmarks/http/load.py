"""One turn of load from wrk."""

import json
import math
import resource
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.http.client import HOST

HOW_TO_GET = "wrk was not found. Install it: apt-get install wrk, or brew install wrk."
_SCRIPT = Path(__file__).with_name("load.lua")
_TIMEOUT_SECONDS = 30


@dataclass
class Turn:
    sent: int
    answered: int
    non_2xx: int
    too_short: int
    seconds: float
    rate_at_cutoff: float
    p50_ms: float
    p99_ms: float
    wrk_cpu_seconds: float
    suspended_cpu_seconds: float = 0.0

    @property
    def rate(self):
        # Each can only understate: one leaves out work in progress, and the other waits for stragglers.
        return max(self.rate_at_cutoff, self.answered / self.seconds)

    @property
    def failure(self):
        if not self.sent:
            return "no connection"
        counts = {"not 2xx": self.non_2xx, "too short": self.too_short, "timed out": self.sent - self.answered}
        return ", ".join(f"{count} of {self.sent} {what}" for what, count in counts.items() if count) or None


def apply_load(port, requests, *, connections, seconds, most, fewest_bytes=0):
    with tempfile.NamedTemporaryFile(prefix="chatkeep-requests-") as file:
        file.write(b"\0".join(request.encode() for request in requests))
        file.flush()
        longest = math.ceil(seconds) + _TIMEOUT_SECONDS
        command = ["wrk", "-t1", f"-c{connections}", f"-d{longest}", f"--timeout={longest}", f"--script={_SCRIPT}"]
        command += [f"http://{HOST}:{port}", "--", file.name, str(seconds), str(most), str(fewest_bytes)]
        cpu_before = _children_cpu_seconds()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as wrk:
            try:
                said = wrk.stderr.readline()
            finally:
                while wrk.poll() is None:  # It misses a signal that comes too early.
                    wrk.send_signal(signal.SIGINT)
                    time.sleep(0.01)
            output, errors = wrk.communicate()
    if wrk.returncode or said not in ("finished\n", ""):
        raise ChildProcessError(f"wrk failed with status {wrk.returncode}: {said}{errors}")
    return Turn(**json.loads(output.splitlines()[-1]), wrk_cpu_seconds=_children_cpu_seconds() - cpu_before)


def _children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
