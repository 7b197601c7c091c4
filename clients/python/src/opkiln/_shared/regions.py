"""The memory of large tensors. Each array has a region, which is reused once the array has died.

An array may die on any thread and at any moment, even in the middle of this file's code. So nothing
here takes a lock: the pool is lists and dicts, of which each operation is atomic.
"""

import ctypes
import sys
import time
import weakref
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from opkiln._shared import system

# The server's limit for one client.
MOST_REGIONS = 1024
MOST_IDLE_BYTES = 512 << 20
IDLE_SECONDS = 5.0


class Region:
    """A mapped memory file.

    Attributes:
        number: The server's name for it, or 0 while it has none.
        is_spoiled: Whether the server may still write to it, for a call that was given up. It then
            gets no further result.
        is_shared: False once the server can no longer see all of it.
        holder: Gives its lease, or None while it has no array.
    """

    # All that this process has mapped, also those of closed clients.
    mapped: ClassVar[set["Region"]] = set()

    def __init__(self, pool: "RegionPool", address: int, size: int) -> None:
        self.pool = pool
        self.address = address
        self.size = size
        self.number = 0
        self.is_spoiled = False
        self.is_shared = True
        self.holder: Callable[[], Any] = lambda: None
        self.idle_since = 0.0
        self._lease_type = _lease_type(size)
        self.mapped.add(self)

    def lease(self) -> Any:
        """A buffer for an array. The region returns to its pool when that has no view left."""
        lease = self._lease_type.from_address(self.address)
        lease.region, self.holder = self, weakref.ref(lease)
        return lease

    def withdraw(self, array: NDArray[Any]) -> None:
        """Takes a dense array out of the server's reach, but for pages that other views share."""
        self.is_spoiled, self.is_shared = True, False
        whole = array.base if isinstance(array.base, np.ndarray) else array
        start, end = address_of(array), address_of(array) + array.nbytes
        start += -start % system.PAGE_BYTES
        is_last = end == self.address + whole.nbytes
        end += -end % system.PAGE_BYTES if is_last else -(end % system.PAGE_BYTES)
        if end > start:
            system.move(system.private_copy(start, end - start), end - start, start)

    def unmap(self) -> None:
        self.mapped.discard(self)
        system.unmap(self.address, self.size)


@cache
def _lease_type(size: int) -> Any:
    is_exiting = sys.is_finalizing

    def end(lease: Any) -> None:
        # A copy of a lease has no region.
        if not is_exiting() and (region := getattr(lease, "region", None)):
            region.pool.give_back(region)

    slots = ["region", "__weakref__"]
    members = {"_type_": ctypes.c_char, "_length_": size, "__slots__": slots, "__del__": end}
    return type("SharedMemory", (ctypes.Array,), members)


def size_class(size: int) -> int:
    """There are four sizes for each power of two, so at most a fifth of a region is unused."""
    step = max(1 << size.bit_length() >> 3, system.PAGE_BYTES)
    return -(-size // step) * step


def address_of(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


class RegionPool:
    """One session's regions. Only the session's thread may call `add`, `remove` and `close`."""

    def __init__(self, wake_session: Callable[[], None]) -> None:
        self._wake_session = wake_session
        self._is_closed = False
        # The attached regions and their addresses, in order. A change replaces the pair.
        self._index: tuple[tuple[int, ...], tuple[Region, ...]] = (), ()
        self._bytes = 0
        # By size, with the most recently used last, whose bytes may still be in a cache.
        self._idle: defaultdict[int, list[Region]] = defaultdict(list)
        self._spoiled: list[Region] = []

    def __len__(self) -> int:
        return len(self._index[0])

    def has_room(self) -> bool:
        return len(self) < MOST_REGIONS or any(list(self._idle.values()))

    def find(self, address: int) -> Region | None:
        addresses, regions = self._index
        if position := bisect_right(addresses, address):
            region = regions[position - 1]
            if address < region.address + region.size:
                return region
        return None

    def take(self, size: int) -> Any:
        """The lease of an idle region of this size class, or None."""
        try:
            return self._idle[size].pop().lease()
        except IndexError:
            return None

    def give_back(self, region: Region) -> None:
        if region.is_spoiled or not region.number:
            self._spoiled.append(region)
            self._wake_session()
        else:
            region.idle_since = time.monotonic()
            self._idle[region.size].append(region)
            if self._bytes > MOST_IDLE_BYTES and self._idle_bytes() > MOST_IDLE_BYTES:
                self._wake_session()
        if self._is_closed:
            self._unmap_unused()

    def add(self, region: Region) -> None:
        addresses, regions = self._index
        at = bisect_left(addresses, region.address)
        self._index = (
            (*addresses[:at], region.address, *addresses[at:]),
            (*regions[:at], region, *regions[at:]),
        )
        self._bytes += region.size

    def remove(self, region: Region) -> None:
        if self.find(region.address) is region:
            addresses, regions = self._index
            at = bisect_left(addresses, region.address)
            self._index = addresses[:at] + addresses[at + 1 :], regions[:at] + regions[at + 1 :]
            self._bytes -= region.size
        region.unmap()

    def take_surplus(self, *, needs_room: bool = False) -> Region | None:
        """A region that is spoiled, has been idle for long, or is the oldest of too many."""
        if self._spoiled:
            return self._spoiled.pop()
        heads = [region for idle in list(self._idle.values()) for region in idle[:1]]
        if not heads:
            return None
        oldest = min(heads, key=lambda region: region.idle_since)
        is_old = time.monotonic() - oldest.idle_since > IDLE_SECONDS
        if not (needs_room or is_old or self._idle_bytes() > MOST_IDLE_BYTES):
            return None
        try:
            return self._idle[oldest.size].pop(0)
        except IndexError:
            return None

    def close(self) -> None:
        """Leased regions stay mapped until their arrays die."""
        self._index = (), ()
        self._is_closed = True
        self._unmap_unused()

    def _idle_bytes(self) -> int:
        return sum(size * len(idle) for size, idle in self._idle.copy().items())

    def _unmap_unused(self) -> None:
        for unused in [self._spoiled, *self._idle.values()]:
            try:
                while True:
                    unused.pop().unmap()
            except IndexError:
                continue
