"""What the system says of a process."""

import re
from pathlib import Path


def memory_bytes(process, field):
    """`VmRSS` is its resident memory now, and `VmHWM` the most that it has been."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(rf"^{field}:\s*(\d+) kB$", status, re.MULTILINE)[1])


def mappings(process):
    return Path(f"/proc/{process.pid}/maps").read_text().splitlines()


def descriptors(process):
    return list(Path(f"/proc/{process.pid}/fd").iterdir())


def is_sanitized(process):
    """A sanitizer has its own allocator, so its memory says nothing of the real server's."""
    # Its shadow memory takes terabytes of addresses, however its runtime is linked.
    return memory_bytes(process, "VmSize") > 1 << 42
