"""Models whose sizes stay open, each with its ranges and with inputs of several sizes."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from torch.nn.functional import interpolate

from benches.zoo.export import export
from benches.zoo.inputs import imagenet
from benches.zoo.recipes import RECIPES
from checks.case import Tensors


@dataclass(frozen=True)
class Samples:
    source: str
    flags: list[str]
    feeds: list[Tensors]
    rms: float | None = None


def resized(name: str, flags: str, sizes: list[tuple[int, ...]], folder: Path) -> Samples:
    """A model of the fixed zoo, with its inputs repeated or cut along their first axes."""
    sample = RECIPES[name](folder)
    feeds = [{key: np.resize(x, size + x.shape[len(size) :]) for key, x in sample.feeds.items()} for size in sizes]
    return Samples(sample.source, flags.split(), feeds, sample.rms)


class Segmenter(torch.nn.Module):
    """Two classes for each pixel, from ResNet-18's features at an eighth and a thirty-second of the image's size."""

    def __init__(self) -> None:
        super().__init__()
        self.features = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(2, 4))
        self.sides = torch.nn.ModuleList(torch.nn.Conv2d(channels, 32, 1) for channels in (128, 512))
        self.classes = torch.nn.Conv2d(32, 2, 3, padding=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        near, far = (side(x) for side, x in zip(self.sides, self.features(image), strict=True))
        scores = self.classes(torch.relu(near + interpolate(far, near.shape[2:])))
        return interpolate(scores, image.shape[2:], mode="bilinear")


def segmenter(folder: Path) -> Samples:
    torch.manual_seed(0)
    feeds = [{"image": imagenet(height=height, width=width)} for height, width in ((224, 224), (97, 161), (480, 640))]
    exporter = export(Segmenter(), feeds[0], {2: "height", 3: "width"}, ["mask"], folder, dynamo=False, opset=17)
    flags = ["--dim=height=64..720", "--dim=width=64..1280"]
    return Samples(f"timm/resnet18.a1_in1k under a head with seeded weights; {exporter}", flags, feeds)


def piper(folder: Path) -> Samples:
    """Speech, whose length the data decides. With no noise, the answer is fixed."""
    repo, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download(repo, file), folder / "model.onnx")

    def utterance(length: int) -> Tensors:
        ids = np.zeros((1, length), np.int64)
        ids[0, 2::2] = np.random.default_rng(0).integers(14, 39, (length - 1) // 2)
        ids[0, [0, -1]] = 1, 2
        return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}

    flags = ["--dim=batch_size=1", "--dim=phonemes=1..400", "--bound=2000"]
    return Samples(f"{repo} {file}; as downloaded", flags, [utterance(31), utterance(115)], rms=0.01)


SENTENCE_FLAGS = "--dim=batch_size=1..8 --dim=sequence_length=1..512"
SENTENCES: list[tuple[int, ...]] = [(1, 7), (1, 128), (3, 33), (8, 50), (1, 512)]

OPEN_RECIPES: dict[str, Callable[[Path], Samples]] = {
    "minilm": partial(resized, "minilm", SENTENCE_FLAGS, SENTENCES),
    "minilm-int8": partial(resized, "minilm-int8", SENTENCE_FLAGS, SENTENCES),
    "distilgpt2": partial(resized, "distilgpt2", "--dim=batch=1 --dim=sequence=1..1024", [(1, 1), (1, 19), (1, 100)]),
    "lstm": partial(resized, "lstm", "--dim=batch=1..4 --dim=sequence=1..1000", [(1, 5), (1, 300), (4, 61)]),
    "mobilenetv2": partial(resized, "mobilenetv2", "--dim=batch=1..32", [(1,), (5,)]),
    "segmenter": segmenter,
    "piper": piper,
}
