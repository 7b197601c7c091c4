"""Random models with control flow give what ONNX Runtime gives, also once saved and loaded."""

import numpy as np
import pytest

from tests.e2e.support.onnx_models import assert_close, onnx_runtime
from tests.e2e.support.random_flows import random_feeds, random_flow

SEEDS = [*range(40), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(40, 1000))]


def flat(outputs):
    *tensors, sequence = outputs
    return [*tensors, *sequence]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_agrees_with_onnx_runtime(kiln, tmp_path, seed):
    rng = np.random.default_rng(seed)
    source = random_flow(rng)
    peer = onnx_runtime(source)
    with kiln.load_onnx(source) as model:
        for engine in ["jit", "jit", "jit", "sim"]:
            feeds = random_feeds(rng)
            assert_close(flat(model.run(feeds, engine=engine)), flat(peer(feeds)))
        assert_close(model.run(feeds, outputs=model.outputs[1:2]), peer(feeds)[1:2])
        model.save(tmp_path / "flow.kiln")
    with kiln.load_graph(tmp_path / "flow.kiln") as again:
        assert again.info.hash == model.info.hash
        assert_close(flat(again.run(feeds)), flat(peer(feeds)))
