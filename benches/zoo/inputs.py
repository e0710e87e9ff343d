"""Inputs that resemble what the networks were trained on."""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps
from tokenizers import Tokenizer

from checks.case import Array, Tensors

PHOTOS = ("chelsea.png", "astronaut.png", "coffee.png", "rocket.jpg",
          "camera.png", "motorcycle_left.png", "coins.png", "clock_motion.png")  # fmt: skip
TEXT = (
    "The night train from Vienna reached Zurich forty minutes late, and Maria Keller, who had "
    "spent the journey correcting a report for Siemens, went straight to the bakery across the "
    "river. It had been snowing since Tuesday. Over coffee she read that the city council would "
    "vote in March on a second tram tunnel, a project that engineers call overdue and "
    "shopkeepers fear will close their street for three years. She paid, left the newspaper on "
    "the table, and walked to the office."
)


def photo(name: str, height: int, width: int) -> Array:
    """The centre of a photo that scikit-image ships, as float32 HWC RGB in [0, 1]."""
    image = Image.open(Path(skimage.data.__file__).with_name(name)).convert("RGB")
    return np.asarray(ImageOps.fit(image, (width, height)), np.float32) / 255


def imagenet(name: str = PHOTOS[0], height: int = 224, width: int = 224) -> Array:
    """A photo as a batch of one, NCHW, with ImageNet's normalization."""
    pixels = (photo(name, height, width) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def tokens(repo: str, length: int, names: tuple[str, ...] = ("input_ids", "attention_mask")) -> Tensors:
    """TEXT under a model's own tokenizer, cut or padded to `length`."""
    tokenizer = Tokenizer.from_pretrained(repo)
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    text = tokenizer.encode(TEXT)
    fields = {"input_ids": text.ids, "attention_mask": text.attention_mask, "token_type_ids": text.type_ids}
    return {name: np.array([fields[name]], np.int64) for name in names}


def sound() -> Array:
    """Two seconds at 16 kHz of a rising voice-like tone, in bursts as long as syllables."""
    time = np.arange(32000) / 16000
    phase = 2 * np.pi * (110 * time + 20 * time**2)
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 30))
    return np.asarray(0.3 * voice * np.sin(4 * np.pi * time) ** 2, np.float32)
