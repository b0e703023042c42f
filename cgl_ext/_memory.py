"""Refusing work that cannot fit, before anything is allocated for it."""

import os
from contextlib import suppress
from pathlib import Path

from cgl_ext._errors import InputError


def machine_memory() -> int:
    """The bytes of this machine's memory, or of its container's limit if that is lower."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # The file says "max" where there is no limit.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def check_fits(size: float, what: str, advice: str = "") -> None:
    """Refuse `what`, which takes `size` bytes, if that is more than this machine's memory."""
    if size > 1 << 26 and size > (memory := machine_memory()):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB of memory{advice and '; '}{advice}"
        )
