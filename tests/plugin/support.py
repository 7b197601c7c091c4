"""Where the tests' kernels are, what their sources say, and the processes that run them."""

import re
from contextlib import suppress
from pathlib import Path

KERNELS = Path(__file__).parent / "kernels"
EXAMPLES = Path(__file__).parents[2] / "examples/ascendc"
LINEAR_KERNEL = EXAMPLES / "linear/op_kernel/linear_custom.cpp"
LINEAR_HOST = EXAMPLES / "linear/op_host/linear_custom.cpp"
SOCS = ["Ascend310", "Ascend310B", "Ascend310P", "Ascend910", "Ascend910B"]


def enumerators(source):
    """The number of each name in the one enum of a kernel."""
    text = (KERNELS / source).read_text()
    body = re.search(r"^enum [\w ]+\{([^}]*)", text, re.MULTILINE)[1]
    return {name: number for number, name in enumerate(re.findall(r"\w+", body))}


MISTAKES = enumerators("mistakes.cpp")


def site(mark, source="mistakes.cpp"):
    """`mistakes.cpp:N`, for the line whose comment has this word."""
    lines = (KERNELS / source).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if mark in line.partition(";  //")[2].split()]
    return f"{source}:{number}"


def processes():
    """The id, state, parent and session of each process."""
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent, _, session = (path / "stat").read_text().rpartition(")")[2].split()[:4]
            yield int(path.name), state, int(parent), int(session)


def workers_of(server):
    """A zombie counts, since the server must reap it."""
    return [pid for pid, _, parent, _ in processes() if parent == server.process.pid]
