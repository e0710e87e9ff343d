"""How each model is made. A recipe writes model.onnx into the folder that it is given.

Pretrained weights come from huggingface.co, each under its own licence.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static
from onnxruntime.transformers.optimizer import optimize_model
from skl2onnx import to_onnx
from sklearn import datasets, ensemble
from transformers import AutoFeatureExtractor, AutoModel, AutoModelForCausalLM, AutoModelForImageClassification

from benches.zoo.export import export, export_transformer
from benches.zoo.inputs import PHOTOS, TEXT, imagenet, photo, sound, tokens
from checks.case import Tensors


@dataclass(frozen=True)
class Sample:
    """Where a model came from, and inputs to run it on."""

    source: str
    feeds: Tensors
    rms: float | None = None  # The relative error by which correct engines differ on a quantized model.


Recipe = Callable[[Path], Sample]


def resnet(name: str, folder: Path, **options: Any) -> Sample:
    feeds = {"input": imagenet()}
    net = timm.create_model(name, pretrained=True)
    exporter = export(net, feeds, {0: "batch"}, ["logits"], folder, **options)
    return Sample(f"timm/{name}, pretrained; {exporter}", feeds)


def seeded_cnn(name: str, folder: Path, **options: Any) -> Sample:
    """A torchvision network with random weights, conditioned like a trained one.

    Batch norm statistics are measured on photos, which keeps activations near unit scale.
    Positive shifts and damped residual branches keep rounding errors from snowballing.
    """
    torch.manual_seed(0)
    net = torchvision.models.get_model(name)
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.0)
            torch.nn.init.uniform_(module.bias, 0.0, 1.5)
            module.momentum = None
    with torch.no_grad():
        for block in net.modules():
            if getattr(block, "use_res_connect", False):
                [m for m in block.modules() if isinstance(m, torch.nn.BatchNorm2d)][-1].weight.mul_(0.3)
        net.train()(torch.from_numpy(np.concatenate([imagenet(p) for p in PHOTOS])))
    feeds = {"input": imagenet()}
    exporter = export(net, feeds, {0: "batch"}, ["logits"], folder, **options)
    return Sample(f"torchvision {name}, seeded random weights; {exporter}", feeds)


def static_int8(base: str, folder: Path) -> Sample:
    """QDQ form, with unsigned activations: with signed ones ONNX Runtime leaves many convolutions in float on x86."""
    batches = ({"input": imagenet(name)} for name in PHOTOS)

    class Photos(CalibrationDataReader):
        def get_next(self) -> Tensors | None:
            return next(batches, None)

    with TemporaryDirectory() as scratch:
        origin = RECIPES[base](Path(scratch))
        quantize_static(
            Path(scratch, "model.onnx"),
            folder / "model.onnx",
            Photos(),
            activation_type=QuantType.QUInt8,
            per_channel=True,
        )
    scheme = "onnxruntime static QDQ, QUInt8 activations, QInt8 weights per channel"
    return Sample(f"{origin.source}; {scheme}", origin.feeds, rms=0.04)


def minilm(file: str, folder: Path, rms: float | None = None) -> Sample:
    repo = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repo, file), folder / "model.onnx")
    feeds = tokens(repo, 128, ("input_ids", "attention_mask", "token_type_ids"))
    return Sample(f"{repo} {file}, pretrained; as downloaded", feeds, rms)


def fused_minilm(folder: Path) -> Sample:
    sample, path = minilm("onnx/model.onnx", folder), str(folder / "model.onnx")
    optimize_model(path, "bert", num_heads=12, hidden_size=384).save_model_to_file(path)
    return Sample(f"{sample.source}; onnxruntime's optimizer for transformers", sample.feeds)


def fused_minilm_int8(folder: Path) -> Sample:
    sample, path = fused_minilm(folder), folder / "model.onnx"
    quantize_dynamic(onnx.load(path), path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    return Sample(f"{sample.source}; its dynamic quantizer", sample.feeds, rms=0.2)


def forest(folder: Path) -> Sample:
    features, classes = datasets.load_wine(return_X_y=True)
    features = features.astype(np.float32)
    trees = ensemble.RandomForestClassifier(100, random_state=0).fit(features[::2], classes[::2])
    onnx.save(to_onnx(trees, features[:1], options={"zipmap": False}), folder / "model.onnx")
    return Sample("scikit-learn's random forest of 100 trees, on the UCI wine data; skl2onnx", {"X": features})


def distilbert(folder: Path) -> Sample:
    repo = "distilbert/distilbert-base-uncased"
    net, feeds = AutoModel.from_pretrained(repo), tokens(repo, 128)
    exporter = export_transformer(net, feeds, {0: "batch", 1: "sequence"}, ["last_hidden_state"], folder,
                                  dynamo=False, opset=17)  # fmt: skip
    return Sample(f"{repo}, pretrained; {exporter}", feeds)


def distilgpt2(folder: Path) -> Sample:
    repo = "distilbert/distilgpt2"
    net, feeds = AutoModelForCausalLM.from_pretrained(repo, use_cache=False), tokens(repo, 64)
    exporter = export_transformer(net, feeds, {0: "batch", 1: "sequence"}, ["logits"], folder, dynamo=True)
    return Sample(f"{repo} without a cache, pretrained; {exporter}", feeds)


def vit_base(folder: Path) -> Sample:
    repo = "google/vit-base-patch16-224"
    net = AutoModelForImageClassification.from_pretrained(repo)
    feeds = {"pixel_values": photo(PHOTOS[0], 224, 224).transpose(2, 0, 1)[None].copy() * 2 - 1}
    exporter = export_transformer(net, feeds, {0: "batch"}, ["logits"], folder, dynamo=True, external_data=True)
    return Sample(f"{repo}, pretrained; {exporter}", feeds)


def whisper_encoder(folder: Path) -> Sample:
    repo = "openai/whisper-tiny"
    net = AutoModel.from_pretrained(repo).encoder
    feeds = dict(AutoFeatureExtractor.from_pretrained(repo)(sound(), sampling_rate=16000, return_tensors="np"))
    exporter = export_transformer(net, feeds, {0: "batch"}, ["last_hidden_state"], folder, dynamo=False, opset=17)
    return Sample(f"{repo} encoder, pretrained; {exporter}", feeds)


def lstm(folder: Path) -> Sample:
    class CharModel(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = torch.nn.Embedding(256, 128)
            self.lstm = torch.nn.LSTM(128, 256, num_layers=2, batch_first=True)
            self.head = torch.nn.Linear(256, 256)
            for weight in self.lstm.parameters():  # The default scale leaves the gates almost linear.
                torch.nn.init.normal_(weight, std=0.1)

        def forward(self, text: torch.Tensor) -> torch.Tensor:
            return self.head(self.lstm(self.embed(text))[0])

    torch.manual_seed(0)
    feeds = {"text": np.array([list(TEXT.encode()[:128])], np.int64)}
    exporter = export(CharModel(), feeds, {0: "batch", 1: "sequence"}, ["logits"], folder, dynamo=False, opset=17)
    return Sample(f"two-layer character LSTM, seeded random weights; {exporter}", feeds)


RECIPES: dict[str, Recipe] = {
    "resnet18": partial(resnet, "resnet18.a1_in1k", dynamo=False, opset=17),
    "resnet50": partial(resnet, "resnet50.a1_in1k", dynamo=True),
    "mobilenetv2": partial(seeded_cnn, "mobilenet_v2", dynamo=False, opset=13),
    "efficientnet-b0": partial(seeded_cnn, "efficientnet_b0", dynamo=True),
    "minilm": partial(minilm, "onnx/model.onnx"),
    "distilbert": distilbert,
    "vit-base": vit_base,
    "distilgpt2": distilgpt2,
    "whisper-tiny-encoder": whisper_encoder,
    "lstm": lstm,
    "resnet18-int8": partial(static_int8, "resnet18"),
    "mobilenetv2-int8": partial(static_int8, "mobilenetv2"),
    "minilm-int8": partial(minilm, "onnx/model_quantized.onnx", rms=0.2),
    "minilm-fused": fused_minilm,
    "minilm-fused-int8": fused_minilm_int8,
    "forest": forest,
}
