"""Trains the digit classifier, and writes it, its data and a sample beside this file.

Needs torch, onnx, onnxscript and scikit-learn, which ships the data. README.md credits it.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 40
BATCH_SIZE = 32


class Classifier(nn.Module):
    """Gives ten logits for each 8 by 8 image of pixels from 0 to 16."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 8, 3, padding=1)
        self.second = nn.Conv2d(8, 16, 3, padding=1)
        self.head = nn.Linear(16 * 4 * 4, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.second(self.first(image / 16).relu()).relu()
        scores: torch.Tensor = self.head(nn.functional.max_pool2d(features, 2).flatten(1))
        return scores


def train(images: torch.Tensor, labels: torch.Tensor) -> Classifier:
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    model.eval()
    return model


def export(model: Classifier, example: torch.Tensor) -> None:
    program = torch.onnx.export(
        model, (example,), input_names=["image"], output_names=["scores"], dynamic_shapes=({0: "batch"},)
    )
    proto = program.model_proto
    # The exporter's notes hold paths of the machine that it ran on.
    for part in [proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info]:
        del part.metadata_props[:]
    onnx.save(proto, FOLDER / "digits.onnx")


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    # The images come grouped by writer. Shuffled, the last of them are a fair sample of all.
    records = np.random.default_rng(0).permutation(np.column_stack([digits.data, digits.target]).astype(np.uint8))
    records.tofile(FOLDER / "digits.bin")
    images, labels = torch.tensor(records[:, :-1]).float().reshape(-1, 1, 8, 8), torch.tensor(records[:, -1]).long()
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])

    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    scores = model(images).detach()
    print(f"{int((scores.argmax(1) == labels).sum())} of {HELD_OUT} held-out digits are right")
    export(model, images[:2])

    seven = labels.tolist().index(7)
    np.savez(FOLDER / "seven.npz", image=images[seven, None].numpy(), scores=scores[seven, None].numpy())
    rows = (" ".join(f"{int(pixel):2}," for pixel in row) + "\n" for row in images[seven, 0])
    (FOLDER / "seven.txt").write_text("".join(rows))


if __name__ == "__main__":
    main()
