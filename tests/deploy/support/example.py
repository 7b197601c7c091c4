"""The Python page's first example, as a user would run it."""

import subprocess

from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.test_docs import blocks


def run_first_example(python, address, folder):
    _, code = next(blocks("docs/python.md", "python"))
    assert "assert " in code
    assert "127.0.0.1:50051" in code
    # -I keeps PYTHONPATH, and so the checkout, out of reach.
    command = [python, "-I", "-c", code.replace("127.0.0.1:50051", address)]
    subprocess.run(command, cwd=folder, check=True, timeout=PATIENCE_SECONDS)
