"""`./dev test-models`: published models against ONNX Runtime. It downloads or exports each once."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bench.published import DOWNLOADS, exported, model_file, with_float32_activations
from tests.e2e.support import model_tasks as tasks
from tests.e2e.support.onnx_models import normal, onnx_runtime, parse
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.test_docs import ROOT, blocks

TOLERANCE = 1e-3
# Two engines that quantise activations alike still round a few of them differently. Either may then
# end a little nearer to the float32 model.
ROUNDING_LUCK = 1.05
# Whisper's encoder gives values up to 17, which ONNX Runtime has 8e-4 from those of float64.
ENCODER_TOLERANCE = 3e-3
FEW_COMPILES = 4

SENTENCE_SIZES = (1, 1), (1, 7), (1, 128), (2, 16), (3, 33), (8, 45), (1, 512)
IMAGE_SIZES = (1, 224, 224), (4, 224, 224), (3, 97, 160), (2, 32, 32)
# The batch, and then the tokens of each step.
DECODING_SIZES = (1, [1, 1]), (1, [37, 1, 1, 6]), (3, [9, 1])
KEY_HEADS = {"distilgpt2": 12, "smollm": 3, "smollm_int4": 3}
SPOKEN = "Hello, how are you today? This is a test."


@pytest.fixture
def kiln(start_server, connect):
    """Its server ends with the test, and takes the model's memory with it."""
    return connect(start_server())


def sentences(batch, length):
    """Each is padded more than the one before, and has a second segment."""
    places = np.arange(length)
    mask = places < np.maximum(1, length - 3 * np.arange(batch))[:, None]
    return {
        "input_ids": np.random.default_rng(length).integers(0, 30_522, (batch, length)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": (mask & (places > length // 2)).astype(np.int64),
    }


def images(name):
    return [{name: normal(batch, 3, height, width)} for batch, height, width in IMAGE_SIZES]


def tokeniser(name):
    return Tokenizer.from_file(str(exported(name) / "tokenizer.json")).compile()


def assert_near(name, got, want, tolerance=TOLERANCE):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    print(f"{name} {list(got.shape)}: within {np.abs(got - want).max(initial=0):.1e}")


def assert_matches_onnx_runtime(name, model, reference, calls):
    for feeds in calls:
        for got, want in zip(model.run(feeds), reference(feeds), strict=True):
            assert_near(name, got, want)


def distance(arrays, others):
    """As a share of the norm of `others`."""
    got, want = (np.concatenate([np.ravel(x) for x in each]) for each in (arrays, others))
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_as_near_to_float32(name, got, theirs, exact):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in theirs]
    ours, allowed = distance(got, exact), distance(theirs, exact)
    print(f"{name}: {ours:.5f} from float32, where ONNX Runtime is {allowed:.5f} from it,", end=" ")
    print(f"and {distance(got, theirs):.1e} from ONNX Runtime")
    assert ours <= ROUNDING_LUCK * allowed


def both_engines(kiln, name, file="model.onnx"):
    """The model takes a name from one that works, so a trial call of it must pass."""
    path = model_file(name, file)
    kiln.load_onnx(parse("g (float x) => (y) { y = Neg(x) }"), path.stem)
    return kiln.load_onnx(path, path.stem), onnx_runtime(path)


def test_minilm_matches_onnx_runtime_on_each_instruction_set(isa_kiln):
    model, reference = both_engines(isa_kiln, "minilm")
    with model:
        calls = (sentences(*each) for each in SENTENCE_SIZES)
        assert_matches_onnx_runtime("minilm", model, reference, calls)


def test_resnet18_matches_onnx_runtime_on_each_instruction_set(isa_kiln):
    path = model_file("resnet18")
    with isa_kiln.load_onnx(path) as model:
        assert_matches_onnx_runtime("resnet18", model, onnx_runtime(path), images("input"))


def assert_encoder_matches(name, model, reference, calls, float32):
    if name.removesuffix("_O2") == float32:
        assert_matches_onnx_runtime(name, model, reference, calls)
    else:
        runs = model.run, reference, onnx_runtime(model_file(float32))
        assert_as_near_to_float32(name, *([run(feeds)[0] for feeds in calls] for run in runs))


def nearest_sentences(run):
    """For each of six sentences, the other one whose embedding is nearest."""
    texts = [
        *("A man is playing a guitar.", "Someone strums a musical instrument."),
        *("The stock market fell sharply today.", "Share prices dropped."),
        *("How do I bake bread?", "A recipe for a loaf of sourdough."),
    ]
    encode, vectors = tokeniser("minilm_O2").encode, []
    for text in texts:
        ids = np.int64([np.trim_zeros(encode(text).ids)])
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vectors.append(run(feeds)[0][0].mean(0))
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return (unit @ unit.T - 2 * np.eye(len(texts))).argmax(1).tolist()


@pytest.mark.parametrize("name", ["minilm", "minilm_O2", "minilm_int8", "minilm_q4"])
def test_a_sentence_encoder_matches_and_finds_the_same_neighbours(kiln, name):
    model, reference = both_engines(kiln, name)
    calls = [sentences(*each) for each in SENTENCE_SIZES]
    assert_encoder_matches(name, model, reference, calls, "minilm")
    assert nearest_sentences(model.run) == nearest_sentences(reference) == [1, 0, 3, 2, 5, 4]


@pytest.mark.parametrize("name", ["resnet50", "resnet50_qdq"])
def test_an_image_classifier_matches_and_picks_the_same_classes(kiln, name):
    model, reference = both_engines(kiln, name)
    assert_encoder_matches(name, model, reference, images("pixel_values"), "resnet50")
    feeds = {"pixel_values": tasks.drawings()}
    got, want = (run(feeds)[0].argmax(1).tolist() for run in (model.run, reference))
    print(f"{name}: classes {got}")
    assert got == want


def logits_of_random_tokens(run, model, heads):
    for batch, counts in DECODING_SIZES:
        decoder, rng = tasks.Decoder(run, model, heads, batch), np.random.default_rng(counts)
        for count in counts:
            yield decoder.step(rng.integers(0, 40_000, (batch, count)))


@pytest.mark.parametrize("name", KEY_HEADS)
def test_a_language_model_matches_and_writes_the_same_text(kiln, name):
    (model, reference), heads = both_engines(kiln, name), KEY_HEADS[name]
    got = list(logits_of_random_tokens(model.run, model, heads))
    if name == "smollm_int4":
        others = reference, with_positions(onnx_runtime(model_file("smollm")))
        theirs, exact = (list(logits_of_random_tokens(run, model, heads)) for run in others)
        assert_as_near_to_float32(name, got, theirs, exact)
        reference = onnx_runtime(with_float32_activations(model_file(name)))
    for pair in zip(got, logits_of_random_tokens(reference, model, heads), strict=True):
        assert_near(name, *pair)
    runs = model.run, reference
    words = tokeniser(name)
    prompt = words.encode("The capital of France is").ids
    got, want = (tasks.greedy(tasks.Decoder(run, model, heads), prompt, 16) for run in runs)
    print(f"{name}: {words.decode(got)!r}")
    assert got == want


@pytest.mark.parametrize("name", KEY_HEADS)
def test_a_state_gives_the_bits_of_calls_that_pass_the_cache(kiln, name):
    model = kiln.load_onnx(model_file(name))
    pasts = tasks.cache_names(model)
    state = model.stateful({x.replace("past_key_values", "present"): x for x in pasts})

    def run_both(feeds):
        outputs = model.run(feeds)
        (logits,) = state.run({x: feeds[x] for x in feeds if x not in pasts or not state.id})
        np.testing.assert_array_equal(logits, outputs[0], strict=True)
        return outputs

    tasks.greedy(tasks.Decoder(run_both, model, KEY_HEADS[name]), list(range(100, 240)), 40)


@pytest.mark.parametrize("name", ["smollm", "smollm_int4"])
def test_the_chat_example_remembers_what_it_was_told(start_server, name):
    command = [sys.executable, "examples/chat.py", "--target", start_server().address]
    told = "My cat is called Biscuit. Say hello to her.\nWhat is my cat called?\n"
    printed = subprocess.check_output([*command, exported(name)], cwd=ROOT, input=told, text=True)
    print(printed)
    assert "Biscuit" in printed.split("> ")[2]


def with_positions(run):
    """Optimum's decoders take the positions that GenAI's work out for themselves."""

    def run_without(feeds):
        positions = feeds["attention_mask"].cumsum(1)[:, -feeds["input_ids"].shape[1] :] - 1
        return run(feeds | {"position_ids": positions})

    return run_without


def test_whisper_matches_and_writes_the_same_transcript(kiln):
    encoder, encoder_reference = both_engines(kiln, "whisper", "encoder_model.onnx")
    model, reference = both_engines(kiln, "whisper", "decoder_model_merged.onnx")
    features = np.stack([tasks.whisper_features(tasks.speech(x)) for x in (SPOKEN, "Good day.")])
    encoded = [run({"input_features": features})[0] for run in (encoder.run, encoder_reference)]
    assert_near("whisper's encoder", *encoded, ENCODER_TOLERANCE)
    (alone,) = encoder.run([features[1:]])
    assert_near("whisper's encoder", alone, encoded[1][1:], ENCODER_TOLERANCE)

    runs = model.run, reference
    for batch, counts in (1, [1, 1]), (2, [7, 1, 1]):
        decoders = [tasks.WhisperDecoder(run, model, encoded[1][:batch]) for run in runs]
        for count in counts:
            tokens = np.random.default_rng(count).integers(0, 50_000, (batch, count))
            assert_near("whisper's decoder", *(decoder.step(tokens) for decoder in decoders))

    words = tokeniser("whisper")
    marks = "endoftext", "startoftranscript", "en", "transcribe", "notimestamps"
    end, *prompt = (words.token_to_id(f"<|{mark}|>") for mark in marks)
    got, want = (
        words.decode(tasks.greedy(tasks.WhisperDecoder(run, model, x[:1]), prompt, 30, end))
        for run, x in zip(runs, encoded, strict=True)
    )
    print(f"whisper: {got!r}")
    assert got.strip() == want.strip() == SPOKEN


def settings_of(name, file):
    return json.loads(Path(hf_hub_download(DOWNLOADS[name][0], file)).read_bytes())


def test_piper_says_the_same_samples(kiln):
    model, reference = both_engines(kiln, "piper")
    ids = settings_of("piper", DOWNLOADS["piper"][1] + ".json")["phoneme_id_map"]

    def feeds(text, noise=0.0):
        spaced = "^_" + "".join(f"{sound}_" for sound in tasks.phonemes(text) if sound in ids) + "$"
        tokens = np.int64([[ids[sound][0] for sound in spaced]])
        scales = np.float32([noise, 1, noise])
        return {"input": tokens, "input_lengths": np.int64([tokens.size]), "scales": scales}

    assert_matches_onnx_runtime("piper", model, reference, map(feeds, ["A", "Good day", SPOKEN]))
    (plain,), (noisy,) = (model.run(feeds(SPOKEN, noise)) for noise in (0, 0.667))
    assert not np.array_equal(plain, noisy)
    assert 0.5 < noisy.std() / plain.std() < 2


def kokoro_feeds(text, speed):
    """The voice is made up, so the result is no speech."""
    ids = settings_of("kokoro", "tokenizer.json")["model"]["vocab"]
    tokens = np.int64([[0, *(ids[sound] for sound in tasks.phonemes(text) if sound in ids), 0]])
    return {"input_ids": tokens, "style": normal(1, 256, scale=0.1), "speed": np.float32([speed])}


def test_kokoro_gives_as_many_samples_with_a_like_spectrum(kiln):
    """It takes the phases of bins that hold only rounding errors, so no two engines agree."""
    model, reference = both_engines(kiln, "kokoro")
    for feeds in kokoro_feeds("A", 1), kokoro_feeds("Good day", 0.8), kokoro_feeds(SPOKEN, 1):
        (got,), (want,) = model.run(feeds), reference(feeds)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        levels = (np.log(tasks.spectrogram(x[0], 1024, 256) + 1e-3).ravel() for x in (got, want))
        likeness = np.corrcoef(*levels)[0, 1]
        print(f"kokoro {list(got.shape)}: log spectrograms correlate by {likeness:.3f}")
        assert likeness > 0.9


def test_kokoro_without_those_phases_gives_the_same_samples(kiln):
    model = onnx.load(model_file("kokoro"))
    (joined,) = (node for node in model.graph.node if node.name.endswith("generator/Concat_3"))
    joined.input[1] = joined.input[0]
    feeds = kokoro_feeds("Good day", 1)
    apart = distance(kiln.load_onnx(model).run(feeds), onnx_runtime(model)(feeds))
    print(f"kokoro with magnitudes for phases: {apart:.1e} from ONNX Runtime")
    assert apart < 0.02


def test_a_new_sentence_length_costs_a_plan_and_few_compiles(start_server, connect):
    kiln = connect(start_server())
    model = kiln.load_onnx(model_file("minilm"))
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
    with kiln.load_onnx(model_file(name)) as model:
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
