"""Memory files and their mappings. Python's own `mmap` would keep a descriptor open for each."""

import ctypes
import errno
import mmap
import os
import re
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)

IS_SUPPORTED = (
    sys.platform == "linux" and sys.byteorder == "little" and hasattr(_libc, "memfd_create")
)
PAGE_BYTES = mmap.PAGESIZE

_HUGE_PAGE_BYTES = 2 << 20
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_MAP_FIXED = 0x10
_MADV_POPULATE_WRITE = 23
_MADV_COLLAPSE = 25
_MFD_CLOEXEC_AND_SEALING = 3
_MREMAP_TO_ADDRESS = 3
# Below this size a file is made without asking how much memory is left.
_HARMLESS_BYTES = 64 << 20


def _function(name: str, *parameters: Any) -> Callable[..., int]:
    """A function of libc that raises OSError in place of returning -1."""

    foreign: Callable[..., int]

    def call(*arguments: Any) -> int:
        if (result := foreign(*arguments)) == -1:
            raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
        return result

    if IS_SUPPORTED:
        returned = ctypes.c_ssize_t if name in {"mmap", "mremap"} else c_int
        foreign = ctypes.CFUNCTYPE(returned, *parameters, use_errno=True)((name, _libc))
    return call


_memfd_create = _function("memfd_create", c_char_p, c_uint)
_mmap = _function("mmap", c_void_p, c_size_t, c_int, c_int, c_int, c_long)
_mremap = _function("mremap", c_void_p, c_size_t, c_size_t, c_int, c_void_p)
_madvise = _function("madvise", c_void_p, c_size_t, c_int)
unmap = _function("munmap", c_void_p, c_size_t)
# These keep the interpreter's lock, so no Python thread writes meanwhile.
_memcmp = ctypes.PYFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)(("memcmp", _libc))
_memcpy = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p, c_size_t)(("memcpy", _libc))
# Unlike `os.sched_yield` before Python 3.13, this lets other Python threads run too.
yield_cpu = ctypes.CDLL(None).sched_yield


def map_new_file(size: int) -> tuple[int, int]:
    """Makes a memory file with all its pages, and returns its descriptor and its address."""
    # Nothing refuses too large a memory file: the kernel would end some process to make room.
    if size > _HARMLESS_BYTES and size > _available_bytes() // 2:
        raise OSError(f"{size} bytes are over half of the available memory")
    file, address = _memfd_create(b"opkiln", _MFD_CLOEXEC_AND_SEALING), 0
    try:
        os.ftruncate(file, size)
        address = _reserve(size)
        _mmap(address, size, _READ_WRITE, mmap.MAP_SHARED | _MAP_FIXED, file, 0)
        _ask_for_huge_pages(address, size)
        _populate(address, size)
    except BaseException:
        os.close(file)
        if address:
            unmap(address, size)
        raise
    return file, address


def private_copy(address: int, size: int, earlier: int = 0) -> int:
    """The address of a copy in private memory. An earlier one is reused, untouched if it can be."""
    copy = earlier or _mmap(None, size, _READ_WRITE, _PRIVATE, -1, 0)
    if not earlier or _memcmp(copy, address, size):
        _memcpy(copy, address, size)
    return copy


def move(source: int, size: int, address: int) -> None:
    """Puts a mapping in the place of another."""
    _mremap(source, size, size, _MREMAP_TO_ADDRESS, address)


def _reserve(size: int) -> int:
    """Takes a range of addresses, which starts on a huge page if it can hold one."""
    slack = _HUGE_PAGE_BYTES if size >= _HUGE_PAGE_BYTES else 0
    start = _mmap(None, size + slack, 0, _PRIVATE, -1, 0)
    if not slack:
        return start
    if before := -start % slack:
        unmap(start, before)
    unmap(start + before + size, slack - before)
    return start + before


def _ask_for_huge_pages(address: int, size: int) -> None:
    """Most hosts give a memory file huge pages only this way, and only where it has a page."""
    whole = size - size % _HUGE_PAGE_BYTES
    for offset in range(0, whole, _HUGE_PAGE_BYTES):
        ctypes.memset(address + offset, 0, 1)
    try:
        _madvise(address, whole, _MADV_COLLAPSE)
    except OSError:
        return


def _populate(address: int, size: int) -> None:
    """The server takes only a file whose pages have all been written. fallocate writes none."""
    try:
        _madvise(address, size, _MADV_POPULATE_WRITE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        ctypes.memset(address, 0, size)  # Before Linux 5.14.


def _available_bytes() -> int:
    found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    return int(found[1]) << 10 if found else 0
