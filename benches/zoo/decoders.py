"""Decoders with a key/value cache, for benches/generate.py."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import snapshot_download

from benches.zoo.inputs import tokens
from benches.zoo.recipes import Sample
from checks.command import execute, output_of

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, KEY_HEADS, DEPTH = 30, 3, 64


def smollm2(precision: str, folder: Path, rms: float | None = None) -> Sample:
    """The builder also writes the tokenizer, and onnxruntime-genai's configuration."""
    checkpoint = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with TemporaryDirectory() as scratch:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", checkpoint, "-o", folder]
        options = ["-p", precision, "-e", "cpu", "-c", scratch, "--extra_options", "hf_token=false"]
        output_of(execute(*builder, *options, memory=None))
    empty = np.zeros((1, KEY_HEADS, 0, DEPTH), np.float32)
    cache = {f"past_key_values.{layer}.{part}": empty for part in ("key", "value") for layer in range(LAYERS)}
    return Sample(f"{SMOLLM2}, pretrained; onnxruntime-genai's builder, {precision}", tokens(SMOLLM2, 20) | cache, rms)


DECODER_RECIPES: dict[str, Callable[[Path], Sample]] = {
    "smollm2-q4": partial(smollm2, "int4", rms=0.25),  # It lets an engine round activations to int8.
    "smollm2-f32": partial(smollm2, "fp32"),
}
