"""Each mistake of a hand-written kernel gets a message with its file and line."""

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same
from tests.plugin.support import MISTAKES, site

X = np.arange(128, dtype=np.float32)

# What each message says after its line.
WORDS = {
    "buffer_overflow": ["InitBuffer needs 229376 bytes of unified buffer; Ascend910B has 196608"],
    "tensor_overflow": ["Adds overflows", "260 bytes", "gave it 256"],
    "bfloat16_add": [
        "Add does not take bfloat16 on Ascend910B",
        "Cast to float32 in a TBuf with CAST_NONE",
        "CAST_RINT",
    ],
    "two_step_cast": ["Cast does not take float32 to int8", "Cast to float16 first"],
    "misaligned_source": ["Add has a misaligned address", "source starts 4 bytes", "32 bytes"],
    "misaligned_copy": ["DataCopy has a misaligned address", "destination starts 12 bytes"],
    "ragged_copy": ["13 elements is 52 bytes", "not whole blocks", "DataCopyPad", "multiple of 8"],
    "ragged_elements": ["blockLen is 13", "counts bytes"],
    "read_out_of_range": [
        "DataCopy reads device memory out of range: bytes 288 to 543 of input x",
        "has 512 bytes",
        "core 1 of 2",
    ],
    "write_out_of_range": ["writes device memory out of range: bytes 288 to 543 of output z"],
    "value_out_of_range": ["GetValue reads device memory out of range: bytes -4 to -1 of input x"],
    "no_global_buffer": ["before its SetGlobalBuffer"],
    "uninitialised": ["Add reads uninitialised unified buffer", "bytes 0 to 255"],
    "uninitialised_tail": ["Add reads uninitialised", "bytes 224 to 255", site("copy_out")],
    "uninitialised_value": ["GetValue reads uninitialised", "bytes 20 to 23"],
    "unwritten_output_read": ["uninitialised device memory", "output z", '"initial"'],
    "other_cores_output_read": ["which core 0 writes at " + site("copy_out")],
    "use_after_free": ["Add uses a tensor after FreeTensor at " + site("freed")],
    "double_free": ["FreeTensor uses a tensor after FreeTensor"],
    "wrong_queue": ["another TQue", site("leak")],
    "unset_tensor": ["no AllocTensor, DeQue or Get"],
    "no_init_buffer": ["call InitBuffer"],
    "empty_queue": ["DeQue on an empty queue"],
    "full_queue": ["EnQue on a full queue", "depth is 1", "[full-queue]"],
    "too_many_allocs": ["AllocTensor finds no free buffer", "1 buffer"],
    "same_bytes": [
        "two cores write the same bytes: DataCopy on core 1 writes bytes 224 to 255 of output z",
        "as core 0 does at " + site("copy_out"),
    ],
    "unwritten_tail": ["output left unwritten", "bytes 480 to 511", "elements 120 to 127"],
    "unwritten_output": ["output left unwritten", "512 of its 512 bytes"],
    "unwritten_by_pointer": ["output left unwritten", "bytes 508 to 511"],
    "small_work": ["ReduceSum overflows", "64 bytes"],
    "many_repeats": ["256 repeats", "255"],
    "wide_mask": ["mask of 65", "64 lanes"],
    "assertion": ['ASSERT fails: which != assertion && "a reason"'],
}


def assert_blames(kiln, name, line, words, **options):
    with pytest.raises(opkiln.Error) as caught:
        kiln.run("Mistakes", X, which=MISTAKES[name], **options)
    message = str(caught.value)
    assert caught.value.code.name == "FAILED_PRECONDITION"
    assert f"{site(line)}: " in message
    assert "/" not in message
    for word in words:
        assert word in message


def test_without_a_mistake_the_kernel_is_right(kiln):
    assert_same(kiln.run("Mistakes", X), 2 * X)


@pytest.mark.parametrize("name", WORDS)
def test_a_mistake_is_named_with_its_line(kiln, name):
    assert_blames(kiln, name, name, WORDS[name])


@pytest.mark.parametrize(
    ("name", "soc", "words"),
    [
        ("float_exp", "Ascend310", ["Exp does not take float32 on Ascend310", "loses precision"]),
        ("bfloat16_cast", "Ascend910", ["float32 to bfloat16", "Ascend310B, Ascend910B"]),
    ],
)
def test_what_one_soc_lacks_another_has(kiln, name, soc, words):
    assert_blames(kiln, name, name, words, soc=soc)
    assert_same(kiln.run("Mistakes", X, which=MISTAKES[name], soc="Ascend910B"), 2 * X)


def test_the_remedy_for_bfloat16_fits_the_soc(kiln):
    words = ["Nor can this SoC Cast it", "scalar pipe"]
    assert_blames(kiln, "bfloat16_add", "bfloat16_add", words, soc="Ascend310P")


def test_the_unified_buffer_has_the_size_of_the_soc(kiln):
    assert_same(kiln.run("Mistakes", X, which=MISTAKES["buffer_overflow"], soc="910"), 2 * X)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("leak", "leaked: there is no FreeTensor"),
        ("empty_copy", "copies nothing"),
        ("dead_value", "GetValue reads uninitialised"),
        ("dead_overread", "out of range: bytes 288 to 543"),
    ],
)
def test_a_harmless_mistake_is_one_warning_and_the_result_comes_back(kiln, name, words):
    with pytest.warns(opkiln.KernelWarning, match=f"{site(name)}: warning: .*{words}") as caught:
        result = kiln.call("Mistakes", X, which=MISTAKES[name])
    assert_same(result.outputs[0], 2 * X)
    assert list(result.stats.profile.warnings) == [str(each.message) for each in caught]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("null_pointer", "null_pointer", ["Mistakes crashed with SIGSEGV: a pointer is null"]),
        ("pointer_overrun", "pointer_overrun", ["out of range: bytes 512 to 515 of output z"]),
        ("divides", "divides", ["divided by 0"]),
        ("aborts", "aborts", ["crashed with SIGABRT"]),
        ("recursion", "recursion", ["crashed with SIGSEGV"]),
        ("exits", "runaway", ["after this line, Mistakes ended its process with status 0"]),
    ],
)
def test_a_crash_fails_only_its_call_and_names_its_line(kiln, name, line, words):
    assert_blames(kiln, name, line, words)
    assert_same(kiln.run("Mistakes", X), 2 * X)
