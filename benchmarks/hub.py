"""Real exports from Hugging Face, each with seeded inputs of a realistic kind."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.subject import Subject

Inputs = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Export:
    repository: str
    file: str
    draw_inputs: Callable[[Generator], Inputs]

    def load(self) -> onnx.ModelProto:
        from huggingface_hub import hf_hub_download

        return onnx.load(hf_hub_download(self.repository, self.file))

    def save(self, model: onnx.ModelProto, folder: Path, seed: int = 0) -> Subject:
        subject = Subject(folder)
        folder.mkdir(exist_ok=True)
        onnx.save(model, subject.model)
        inputs: dict[str, Any] = self.draw_inputs(np.random.default_rng(seed))
        np.savez(subject.inputs, **inputs)
        return subject


def _sentence(rng: Generator, tokens: int = 16) -> Inputs:
    ids = np.array([[101, *rng.integers(1000, 30000, tokens - 2), 102]])  # [CLS] ... [SEP]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _styled_phonemes(rng: Generator) -> Inputs:
    return {
        "input_ids": np.array([[0, *rng.integers(43, 69, 6), 0]]),  # padded a to z
        "style": rng.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.array([2], np.float32),  # the cost of a run follows the length of the sound
    }


def _phonemes(rng: Generator) -> Inputs:
    return {
        "input": np.array([[1, *rng.integers(14, 39, 14), 2]]),  # ^, letters, $
        "input_lengths": np.array([16]),
        "scales": np.array([0.667, 1.0, 0.8], np.float32),  # Piper's defaults: both noises are on
    }


def _spectrogram(rng: Generator) -> Inputs:
    return {"input_features": rng.normal(0, 0.5, (1, 80, 3000)).astype(np.float32)}  # 30 seconds


WHISPER = Export("Xenova/whisper-tiny", "onnx/encoder_model.onnx", _spectrogram)
MINILM = Export("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", _sentence)
# A short sentence seldom has a value on a quantizer's edge, and so would show no noise.
QUANTIZED_MINILM = Export(
    MINILM.repository, "onnx/model_quantized.onnx", partial(_sentence, tokens=64)
)
KOKORO = Export("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", _styled_phonemes)
PIPER = Export(
    "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", _phonemes
)
