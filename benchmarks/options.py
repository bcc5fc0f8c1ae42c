"""Options that several benchmarks take."""

import contextlib
import signal
import tempfile
from pathlib import Path


def positive(kind):
    def number(text):
        if (value := kind(text)) <= 0:
            raise ValueError(text)
        return value

    return number


def add_folder(parser):
    # Not /tmp, which is often in memory, where a durable write costs nothing.
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"), help="where the stores go (default: /var/tmp)")


@contextlib.contextmanager
def stores_folder(parent):
    # Servers would outlive us, suspended ones for good, so these signals too must run the clean-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="chatkeep-bench-", dir=parent.resolve()) as name:
        Path(name).chmod(0o711)  # Under root, PostgreSQL runs as another user.
        yield Path(name)
