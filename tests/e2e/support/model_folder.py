"""Models whose answers tell their version, and a folder to serve them from."""

import numpy as np

from tests.e2e.support.onnx_models import parse

WIDTH = 16
X = np.arange(2 * WIDTH, dtype=np.float32).reshape(2, WIDTH)


def version_model(number, ballast_bytes=4):
    """Each of its two weights has the number, so a mix of two versions gives neither's answer."""
    text = f"""m (float[rows,{WIDTH}] x) => (float[rows,{WIDTH}] y) {{
        product = MatMul(x, w)
        index = ArgMin<axis = 1>(x)
        shift = Gather(table, index)
        y = Add(product, shift)
    }}"""
    table = np.full(max(ballast_bytes // 4, WIDTH), 1000 * number, np.float32)
    return parse(text, w=number * np.eye(WIDTH, dtype=np.float32), table=table)


def answer_of(number, x=X):
    return number * x + 1000 * number


def version_that_gave(y, x=X):
    """Asserts that one version gave all of it."""
    number = int(y.flat[0] / (x.flat[0] + 1000))
    np.testing.assert_array_equal(y, answer_of(number, x))
    return number


def publish(folder, path, contents):
    """Puts a model or some bytes in place, all at once."""
    file = folder / path
    file.parent.mkdir(parents=True, exist_ok=True)
    hidden = folder / ".incoming"
    hidden.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    hidden.rename(file)
