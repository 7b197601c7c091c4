"""`opkiln run` on the files that NumPy writes, and NumPy on the files that it writes."""

import gzip
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from tests.cli.command import Command
from tests.e2e.support import dtypes


@pytest.fixture
def remote(binary, tmp_path, server):
    return Command(binary, tmp_path, "--target", server.address)


def saved(array, save=np.save, **options):
    file = io.BytesIO()
    save(file, array, **options)
    return file.getvalue()


def sample(dtype, shape=(3, 4, 5)):
    return np.random.default_rng(1).integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)


def assert_reads(remote, contents, array):
    """Asserts that `contents` comes back as a file that NumPy reads as `array`."""
    (remote.folder / "x.npy").write_bytes(contents)
    assert remote.output("run", "Identity", "x.npy", "-o", "y.npy") == ""
    result = np.load(remote.folder / "y.npy")
    expected = np.load(io.BytesIO(saved(array.copy(order="C"))))
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_dtype_in_both_orders(remote, dtype, order):
    array = sample(dtype)
    assert_reads(remote, saved(np.asarray(array, order=order)), array)


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "float16", "float32", "float64"])
def test_big_endian(remote, dtype):
    array = sample(dtype).T
    assert_reads(remote, saved(array.astype(array.dtype.newbyteorder(">"))), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_the_header(remote, version):
    array = sample("float32")
    assert_reads(remote, saved(array, np.lib.format.write_array, version=version), array)


@pytest.mark.parametrize(
    "shape", [(), (0,), (1,), (3, 0, 2), (1, 5000), (1031, 257), (2, 3, 1, 5, 4, 3, 7, 2)]
)
def test_any_shape_in_fortran_order(remote, shape):
    array = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    assert_reads(remote, saved(np.asarray(array, order="F")), array)


@pytest.mark.parametrize("saved_as", [ml_dtypes.bfloat16, "V2"])
def test_two_opaque_bytes_are_bfloat16(remote, saved_as):
    np.save(remote.folder / "x.npy", np.array([1.5, -3], ml_dtypes.bfloat16).view(saved_as))
    assert remote.output("run", "Mul", "x.npy", "2") == "[3, -6]\n"


def test_float16_prints_no_more_digits_than_numpy(remote):
    values = np.arange(0, 0x7C00, 32, dtype="uint16")
    np.save(remote.folder / "x.npy", values.view("float16"))
    texts = remote.output("run", "Identity", "x.npy").strip("[]\n").split(", ")
    for text, value in zip(texts, values.view("float16"), strict=True):
        assert float(text) in {float(str(value)), float(value)}
        assert len(text) <= len(str(value))


@pytest.mark.parametrize("name", ["[1].npy", "int8:1.npy", "x[0]", "a b,é.NPY", "no suffix"])
def test_a_file_may_have_any_name(remote, name):
    (remote.folder / name).write_bytes(saved(np.int8(7)))
    assert remote.output("run", "Neg", name) == "-7\n"


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_pipes_in_and_out(remote, path):
    array = sample("float32", (700, 1000)).T
    done = remote.run("run", "Neg", path, "-o", "-", input=saved(array))
    np.testing.assert_array_equal(np.load(io.BytesIO(done.stdout)), -array, strict=True)


SMALL = saved(np.arange(4, dtype="float32"))
BAD_FILES = {
    "zip archive, such as .npz": saved(np.ones(2), np.savez),
    "zip archive": saved(np.ones(2), np.savez_compressed),
    "it is a pickle": pickle.dumps(np.ones(2)),
    "it is gzipped": gzip.compress(SMALL),
    "pickled Python objects": saved(np.array([{}, None])),
    "structured array": saved(np.zeros(2, [("a", "f4"), ("b", "i1")])),
    "a structured array": saved(
        np.zeros(2, [("温度", "f4")]), np.lib.format.write_array, version=(3, 0)
    ),
    "complex numbers": saved(np.ones(2, "complex64")),
    'strings ("<U2")': saved(np.array(["ab"])),
    'strings ("|S2")': saved(np.array([b"ab"])),
    "dates": saved(np.array(["2024-01-02"], "datetime64[ns]")),
    "unsupported width": saved(np.ones(2, np.longdouble)),
    "opaque elements": saved(np.ones(2, ml_dtypes.float8_e4m3fn)),
    "rank 13": saved(np.ones((1,) * 13)),
    "truncated: float32[4] takes 16 bytes, but only 15": SMALL[:-1],
    "truncated: the header": SMALL[:40],
    "trailing bytes": SMALL + b"\n",
    "several arrays": SMALL + SMALL,
    "trailing bytes after": SMALL.replace(b"\n", b"\r\n"),
    "saved as text": SMALL.decode("latin-1").encode("utf-16"),
    "being saved as text": SMALL.decode("latin-1").encode(),
    "by being saved as text": SMALL.decode(errors="replace").encode(),
    "damaged by being saved as text": b"\xef\xbb\xbf" + SMALL,
    "it is empty": b"",
    'not a .npy file: it starts with "1.0000"': saved(np.ones(2), np.savetxt),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_or_pipe_is_refused_with_its_cause(remote, cause):
    (remote.folder / "x.npy").write_bytes(BAD_FILES[cause])
    from_file = remote.failure(1, "run", "Identity", "x.npy")
    assert cause in from_file
    from_pipe = remote.failure(1, "run", "Identity", "-", input=BAD_FILES[cause])
    assert from_pipe == from_file.replace('"x.npy"', "standard input")


def test_each_output_goes_to_its_own_file(remote):
    call = ["run", "LayerNormalization", "[[1,5],[2,10]]", "1", "--attr", "epsilon=0"]
    assert remote.output(*call, "-o", "y.npy", "-o", "mean.npy", "-o", "scale.npy") == ""
    assert {path.stem: np.load(path).tolist() for path in remote.folder.iterdir()} == {
        "y": [[-1, 1], [-1, 1]],
        "mean": [[3], [6]],
        "scale": [[0.5], [0.25]],
    }


def test_an_output_may_replace_its_input_through_a_link_and_keeps_its_mode(remote):
    target, link = remote.folder / "x.npy", remote.folder / "link.npy"
    np.save(target, np.arange(5000))
    target.chmod(0o660)
    link.symlink_to(target)
    remote.output("run", "Neg", link, "-o", link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o660
    np.testing.assert_array_equal(np.load(target), -np.arange(5000))


def test_a_named_pipe_is_written_and_not_replaced(remote):
    pipe = remote.folder / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        contents = pool.submit(pipe.read_bytes)
        remote.output("run", "Neg", "[1,2]", "-o", pipe)
    assert np.load(io.BytesIO(contents.result())).tolist() == [-1, -2]
    assert pipe.is_fifo()


def test_a_failed_write_leaves_the_old_file_and_no_other(remote):
    # Not through preexec_fn: a fork of this process would run gRPC's handlers.
    limited = ["env", "--ignore-signal=XFSZ", "prlimit", "--fsize=130"]
    (remote.folder / "y.npy").write_text("old")
    error = remote.failure(1, "run", "Neg", "[1,2]", "-o", "y.npy", wrapper=limited)
    assert '"y.npy": cannot write it: File too large' in error
    assert {path.name: path.read_text() for path in remote.folder.iterdir()} == {"y.npy": "old"}
    assert "No such file or directory" in remote.failure(1, "run", "Neg", "1", "-o", "gone/y.npy")


@pytest.mark.long
def test_a_file_past_2_gib(binary, tmp_path):
    size = (1 << 31) + 4099
    marks = [0, (1 << 31) - 1, 1 << 31, size - 1]
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "int8", (size,))
    x[marks] = [1, 2, 3, 4]
    x.flush()
    try:
        Command(binary, tmp_path).output("run", "Neg", "x.npy", "-o", "y.npy")
        y = np.load(tmp_path / "y.npy", mmap_mode="r")
        assert y.shape == (size,)
        assert y[marks].tolist() == [-1, -2, -3, -4]
        assert np.count_nonzero(y) == len(marks)
    finally:
        for path in tmp_path.iterdir():
            path.unlink()
