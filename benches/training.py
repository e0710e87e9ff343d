"""Time a training step of castnet beside PyTorch's, on one thread, and print a Markdown table.

A step is the forward pass, cross-entropy, the backward pass and SGD with momentum. The engines take turns, and an
engine's figure is its lowest median over the rounds. The ratio is castnet's time over PyTorch's. The command fails if
one misses its target, or if the two engines' first losses differ.
"""

import argparse
import copy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models import resnet18

from benches.race import print_row

# Small, so that the one batch is never learned: gradients near zero would time subnormal numbers.
LEARNING_RATE = 1e-4
WARM_UP_STEPS = 3
FEWEST_STEPS = 5

# The median in milliseconds, and the losses of the warm-up.
Timing = tuple[float, list[float]]


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


@dataclass(frozen=True)
class Workload:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    target: float


WORKLOADS = {"lenet": Workload(lenet, (32, 1, 28, 28), 1.0), "resnet18": Workload(resnet18, (8, 3, 224, 224), 1.5)}


def time_pytorch(model: nn.Module, x: Tensor, labels: Tensor, seconds: float) -> Timing:
    model = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    losses = [step() for _ in range(WARM_UP_STEPS)]
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < FEWEST_STEPS or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3, losses


def time_castnet(model: Path, batch: Path, args: argparse.Namespace) -> Timing:
    program = [args.program] if args.program else ["cargo", "bench", "--quiet", "--bench", "training", "--"]
    median, *losses = map(float, subprocess.check_output([*program, model, batch, str(args.seconds)]).split())
    return median, losses


def race(workload: Workload, args: argparse.Namespace) -> tuple[float, float]:
    """The milliseconds of castnet's step and of PyTorch's."""
    model, x, labels = workload.build().eval(), torch.randn(workload.shape), torch.randint(10, workload.shape[:1])
    ours, theirs = [], []
    with TemporaryDirectory() as scratch:
        path, batch = Path(scratch, "model.onnx"), Path(scratch, "batch.npz")
        # The exporter's optimizer would fold batch normalization into the convolutions.
        torch.onnx.export(model, (x,), path, input_names=["x"], optimize=False, verbose=False)
        np.savez(batch, x=x.numpy(), labels=labels.numpy(), learning_rate=np.float32(LEARNING_RATE))
        for _ in range(args.rounds):
            ours.append(time_castnet(path, batch, args))
            theirs.append(time_pytorch(model, x, labels, args.seconds))
    np.testing.assert_allclose(ours[0][1], theirs[0][1], rtol=1e-3, err_msg="the first losses differ")
    return min(ours)[0], min(theirs)[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.training", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each engine in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, help="a build of benches/training.rs, to run in place of `cargo bench`")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    print_row(["Model", "Batch", "castnet, ms", "PyTorch, ms", "Ratio", "Target"])
    print_row(["---", *["---:"] * 5])
    missed = []
    for name in args.models:
        workload = WORKLOADS[name]
        ours, theirs = race(workload, args)
        figures = f"{ours:.4g}", f"{theirs:.4g}", f"{ours / theirs:.2f}", str(workload.target)
        print_row([name, str(workload.shape[0]), *figures])
        if ours / theirs > workload.target:
            missed.append(name)
    sys.exit(f"slower than the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
