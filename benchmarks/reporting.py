"""What every benchmark's report has."""

import os
import platform
import re
from pathlib import Path

import psutil


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def verdict(is_met):
    return "met" if is_met else "**missed**"


def hardware(folder):
    """`folder` holds the stores."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(mount.mountpoint)]
    filesystem = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.release()}, "
        f"stores on {filesystem}, Python {platform.python_version()}"
    )
