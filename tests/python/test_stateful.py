"""A model's state, from both clients."""

import numpy as np

from tests.e2e.support.asserts import fails
from tests.e2e.support.decoders import CARRY, by_hand, decoder, steps
from tests.e2e.support.onnx_models import assert_close, onnx_runtime


def test_a_state_takes_steps_and_starts_anew_once_closed(client, wait):
    feeds = list(steps([5, 1, 1]))
    state = wait(client.load_onnx(decoder())).stateful(CARRY)
    for _ in range(2):
        assert state.id is None
        with fails("INVALID_ARGUMENT", "past_key_values.key"):
            wait(state.run(feeds[1]))
        logits = [y for each in feeds for y in wait(state.run(each))]
        assert_close(logits, by_hand(onnx_runtime(decoder()), feeds))
        with fails("INVALID_ARGUMENT", "token"):
            wait(state.run({"token": np.int64([[1]])}))
        wait(state.close())
