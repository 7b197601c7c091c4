"""What users do around a model. A `run` is a function from feeds to a list of outputs."""

import io
import subprocess
import wave

import numpy as np

WHISPER_RATE = 16_000


def cache_names(model):
    """The inputs of a decoder that its outputs after the logits feed, in order."""
    return [name for name in model.inputs if name.startswith("past_key_values")]


class Decoder:
    """A language model with a KV cache, whose heads have 64 elements."""

    def __init__(self, run, model, heads, batch=1):
        self.run, self.names = run, model.inputs
        self.cache = dict.fromkeys(cache_names(model), np.zeros((batch, heads, 0, 64), np.float32))
        self.length = 0

    def step(self, tokens):
        """The logits of these next tokens of each sequence."""
        batch, count = tokens.shape
        positions = np.tile(np.arange(self.length, self.length + count), (batch, 1))
        self.length += count
        mask = np.ones((batch, self.length), np.int64)
        feeds = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        feeds = {name: x for name, x in feeds.items() if name in self.names}
        logits, *present = self.run(feeds | self.cache)
        self.cache = dict(zip(self.cache, present, strict=True))
        return logits


class WhisperDecoder:
    """The merged one: its first step takes the If's branch that fills the encoder's cache."""

    def __init__(self, run, model, encoded):
        self.run, self.encoded, self.has_cache = run, encoded, False
        empty = np.zeros((len(encoded), 6, 0, 64), np.float32)
        self.cache = dict.fromkeys(cache_names(model), empty)

    def step(self, tokens):
        feeds = {"input_ids": tokens, "encoder_hidden_states": self.encoded, **self.cache}
        logits, *present = self.run(feeds | {"use_cache_branch": np.array([self.has_cache])})
        for name, x in zip(list(self.cache), present, strict=True):
            if ".decoder." in name or not self.has_cache:
                self.cache[name] = x
        self.has_cache = True
        return logits


def greedy(decoder, prompt, most, end=None):
    """The tokens that follow the prompt."""
    tokens = []
    while len(tokens) < most and end not in tokens:
        tokens.append(int(decoder.step(np.int64([tokens[-1:] or prompt]))[0, -1].argmax()))
    return tokens


def _espeak(text, *options):
    return subprocess.check_output(["espeak-ng", "-v", "en-us", *options, text])


def phonemes(text):
    return _espeak(text, "-q", "--ipa").decode().strip()


def resampled(samples, rate):
    """To Whisper's rate, from a higher one."""
    count = len(samples) * WHISPER_RATE // rate
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def speech(text):
    with wave.open(io.BytesIO(_espeak(text, "-s", "140", "--stdout"))) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        return resampled(samples, file.getframerate())


def spectrogram(samples, window=400, hop=160):
    """Magnitudes, as [frames, frequencies]."""
    padded = np.pad(samples, window // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    return np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1]))


def _mel_filters(count=80):
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(WHISPER_RATE / 2000) / step, count + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(400, 1 / WHISPER_RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])


def whisper_features(samples):
    """The log-mel spectrogram of 30 seconds."""
    power = spectrogram(np.pad(samples, (0, 30 * WHISPER_RATE - len(samples))))[:-1] ** 2
    logs = np.log10(np.maximum(_mel_filters() @ power.T, 1e-10))
    return np.float32((np.maximum(logs, logs.max() - 8) + 4) / 4)


def drawings(side=224):
    """Stripes, a chequerboard and rings, in the range of ImageNet's normalised pixels."""
    y, x = np.mgrid[:side, :side] - side / 2
    patterns = [np.sin(x / 3), np.sign(np.sin(x / 9) * np.sin(y / 9)), np.sin(np.hypot(x, y) / 3)]
    return np.float32([[2 * pattern] * 3 for pattern in patterns])
