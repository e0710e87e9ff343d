"""Fetch or export models into a folder, with ONNX Runtime's outputs. Those already there are skipped."""

import argparse
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benches.zoo.decoders import DECODER_RECIPES
from benches.zoo.open_sizes import OPEN_RECIPES
from benches.zoo.recipes import RECIPES
from checks.case import Case, Settings, Tensors
from checks.onnx_runtime import run_onnx_runtime


def symbolic_dims(path: Path, feeds: Tensors) -> dict[str, int]:
    """The value that `feeds` gives each named dimension of an ONNX model's inputs."""
    inputs = [i for i in onnx.load(path, load_external_data=False).graph.input if i.name in feeds]
    return {
        dim.dim_param: size
        for i in inputs
        for dim, size in zip(i.type.tensor_type.shape.dim, feeds[i.name].shape, strict=True)
        if dim.dim_param
    }


def reference(case: Case, feeds: Tensors) -> Tensors:
    outputs = run_onnx_runtime(case.model, feeds)
    if not all(np.isfinite(value).all() for value in outputs.values()):
        raise ValueError(f"an output of {case.name} is not finite")
    return outputs


def fill(case: Case) -> None:
    sample = (RECIPES | DECODER_RECIPES)[case.name](case.folder)
    dims = symbolic_dims(case.model, sample.feeds)
    shapes = {name: value.shape for name, value in sample.feeds.items()}
    settings = Settings(dims, shapes, rms=sample.rms, source=sample.source)
    case.save(settings, sample.feeds.items(), reference(case, sample.feeds).items())


def fill_open(case: Case) -> None:
    samples = OPEN_RECIPES[case.name](case.folder)
    settings = Settings(flags=samples.flags, rms=samples.rms, source=samples.source)
    for number, feeds in enumerate(samples.feeds):
        case.save(settings, feeds.items(), reference(case, feeds).items(), number)


def build(folder: Path, fill: Callable[[Case], None]) -> None:
    """The folder appears whole or not at all."""
    with TemporaryDirectory(prefix=".building-", dir=folder.parent) as scratch:
        case = Case(Path(scratch, folder.name))
        case.folder.mkdir()
        fill(case)
        case.folder.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.zoo", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--open", action="store_true", help="make the models whose sizes stay open")
    kinds.add_argument("--decoders", action="store_true", help="make the models that generate text")
    args = parser.parse_args()
    known = list(OPEN_RECIPES if args.open else DECODER_RECIPES if args.decoders else RECIPES)
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no model is called {' '.join(unknown)}; there are {' '.join(known)}")

    args.folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in args.names or known:
        try:
            if not (args.folder / name).exists():
                build(args.folder / name, fill_open if args.open else fill)
            print(args.folder / name, flush=True)
        except Exception:  # One model that is out of reach must not cost the others.
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
