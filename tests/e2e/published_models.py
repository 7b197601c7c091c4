"""`./dev test-models`: two published models against ONNX Runtime. It downloads them once."""

import subprocess
import sys

import numpy as np
import pytest

from bench import published
from tests.e2e.support.onnx_models import normal, onnx_runtime
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.test_docs import ROOT, blocks

TOLERANCE = 1e-3
FEW_COMPILES = 4


def sentences(batch, length):
    """Each is padded more than the one before, and has a second segment."""
    places = np.arange(length)
    mask = places < np.maximum(1, length - 3 * np.arange(batch))[:, None]
    return {
        "input_ids": np.random.default_rng(length).integers(0, 30_522, (batch, length)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": (mask & (places > length // 2)).astype(np.int64),
    }


def assert_matches_onnx_runtime(kiln, path, calls):
    reference = onnx_runtime(path)
    with kiln.load_onnx(path) as model:
        for feeds in calls:
            for got, want in zip(model.run(feeds), reference(feeds), strict=True):
                np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE, strict=True)
                print(f"{path.name} {list(got.shape)}: within {np.abs(got - want).max():.1e}")


def test_minilm_matches_onnx_runtime(isa_kiln):
    sizes = (1, 1), (1, 7), (1, 128), (2, 16), (3, 33), (8, 45), (1, 512)
    assert_matches_onnx_runtime(isa_kiln, published.minilm(), (sentences(*each) for each in sizes))


def test_resnet18_matches_onnx_runtime(isa_kiln):
    sizes = (1, 224, 224), (4, 224, 224), (3, 97, 160), (2, 32, 32)
    calls = ({"input": normal(batch, 3, height, width)} for batch, height, width in sizes)
    assert_matches_onnx_runtime(isa_kiln, published.resnet18(), calls)


def test_a_new_sentence_length_costs_a_plan_and_few_compiles(start_server, connect):
    kiln = connect(start_server())
    model = kiln.load_onnx(published.minilm())
    model.run(sentences(1, 20))
    resident = [device.resident_bytes for device in kiln.status().devices]
    compiles = {}
    for length in [*range(2, 20), *range(21, 70), 100, 127, 128, 200, 256, 512]:
        before = kiln.status().compiles
        assert model.call(sentences(1, length)).stats.cache != "plan"
        compiles[length] = kiln.status().compiles - before
    print("compiles by length:", {length: count for length, count in compiles.items() if count})
    assert max(compiles.values()) <= FEW_COMPILES
    assert sum(map(bool, compiles.values())) < len(compiles) / 4
    assert model.call(sentences(1, 512)).stats.cache == "plan"
    assert [device.resident_bytes for device in kiln.status().devices] == resident


@pytest.mark.parametrize("name", ["minilm", "resnet18"])
def test_a_saved_model_is_served_from_a_folder(name, kiln, start_server, connect, tmp_path):
    feeds = sentences(2, 9) if name == "minilm" else [normal(1, 3, 64, 64)]
    with kiln.load_onnx(getattr(published, name)()) as model:
        (want,) = model.run(feeds)
        model.save(tmp_path / f"{name}.kiln")
    (got,) = connect(start_server("--graph-dir", tmp_path)).model(name).run(feeds)
    np.testing.assert_array_equal(got, want, strict=True)
    (tmp_path / f"{name}.kiln").unlink()


def test_the_example_prints_what_the_docs_show(server):
    (session,) = (text for _, text in blocks("docs/graphs.md", "console") if "embed.py" in text)
    command = [sys.executable, "examples/embed.py", "--target", server.address]
    printed = subprocess.check_output(command, cwd=ROOT, text=True, timeout=10 * PATIENCE_SECONDS)
    assert printed == session.partition("$ python examples/embed.py\n")[2]
