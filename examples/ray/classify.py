"""Classify a data set with Ray Data. The model is compiled once, and each worker gets its stream.

python classify.py MODEL.onnx SAMPLES.npy -o CLASSES.npy
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import castnet

Batch = dict[str, NDArray[Any]]


class Classifier:
    """One worker. It loads the stream when it starts, and then takes batch after batch."""

    def __init__(self, stream: "ray.ObjectRef[bytes]") -> None:
        self.model = castnet.load(ray.get(stream))

    def __call__(self, batch: Batch) -> Batch:
        scores = self.model.run({self.model.inputs[0].name: batch["sample"]})[self.model.outputs[0].name]
        return {"row": batch["row"], "class": scores.argmax(axis=1)}


def classify(model: castnet.Model, samples: NDArray[Any], workers: int) -> NDArray[np.int64]:
    # A real job would begin with `ray.data.read_images` or `read_parquet`, and end with `write_parquet`.
    rows = ray.data.from_items(
        [{"row": row, "sample": sample} for row, sample in enumerate(samples)], override_num_blocks=workers
    )
    results = rows.map_batches(
        Classifier,
        fn_constructor_args=(ray.put(model.to_bytes()),),
        batch_size=model.inputs[0].shape[0],
        compute=ray.data.ActorPoolStrategy(size=workers),
    )
    classes = np.full(len(samples), -1)
    for batch in results.iter_batches():
        classes[batch["row"]] = batch["class"]
    return classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="with one input, whose first axis is the batch")
    parser.add_argument("samples", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--input", default="image", help="the name of the model's input (default: %(default)s)")
    parser.add_argument("--target", help="the workers' triple (default: this machine's)")
    parser.add_argument("--cpu", help="one level for all workers, such as x86-64-v3 (default: the best for each)")
    args = parser.parse_args()

    samples = np.load(args.samples)
    # The last batch may be short, so the code takes any size up to the full one.
    shapes = {args.input: (range(1, args.batch + 1), *samples.shape[1:])}
    model = castnet.compile(args.model, shapes=shapes, target=args.target, cpu=args.cpu)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init()  # This joins the cluster that RAY_ADDRESS names, or starts one on this machine.
    np.save(args.output, classify(model, samples, args.workers))


if __name__ == "__main__":
    main()
