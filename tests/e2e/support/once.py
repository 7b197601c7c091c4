"""Work that pytest's workers share."""

import fcntl


def made_once(path, make):
    """Gives `path`, which `make(draft)` has written. One process does that, and the others wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # A failure must not leave half of it for the next process.
            draft = path.with_name(path.name + ".draft")
            make(draft)
            draft.rename(path)
    return path
