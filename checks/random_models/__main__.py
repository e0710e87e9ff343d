"""Grow a random ONNX model from each seed, and compare castnet's outputs with ONNX Runtime's."""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from checks.case import Case, Settings
from checks.failure import Failure
from checks.random_models import elements, layers, movements
from checks.random_models.grower import MOST_ELEMENTS, Grower, Unfit, Value
from checks.routes import check, via_stream

RECIPES = (*elements.RECIPES, *movements.RECIPES, *layers.RECIPES)


def grow(seed: int, counts: Counter[str]) -> tuple[Grower, list[Value]]:
    """A model of at least three recipes, and its outputs."""
    g = Grower(seed)
    while math.prod(shape := [g.size() for _ in range(g.pick((1, 2, 3, 3, 4, 4, 4, 5)))]) > MOST_ELEMENTS // 4:
        pass
    g.values.append(g.input(*shape))
    wanted = 4 + g.below(7)
    while len(g.values) < wanted:
        before = len(g.nodes), dict(g.feeds), dict(g.weights)
        try:
            g.values.append(g.pick(RECIPES)(g, g.values[-1] if g.below(5) else g.pick(g.values)))
            counts["made"] += 1
        except Unfit:
            g.nodes, g.feeds, g.weights = g.nodes[: before[0]], *before[1:]
            counts["discarded"] += 1
    read = {name for node in g.nodes for name in node.input}
    return g, [value for value in g.values[1:] if value.name not in read or g.below(6) == 0]


def attempt(g: Grower, outputs: list[Value], folder: Path) -> None:
    case = Case(folder)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(g.model(outputs), case.model)
    # A small result can be the difference of large values, so the tolerance goes by the largest along the way.
    largest = max(1.0, *(float(abs(value.array).max()) for value in g.values))
    case.save(Settings(rtol=1e-4, atol=2e-5 * largest), list(g.feeds.items()), [(v.name, v.array) for v in outputs])
    check(case, via_stream)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m checks.random_models", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="the seed after the last")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave each model and its data here")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    operators: Counter[str] = Counter()
    for seed in range(args.first, args.end):
        g, outputs = grow(seed, counts)
        operators.update(kinds := [node.op_type for node in g.nodes])
        with TemporaryDirectory() as scratch:
            try:
                attempt(g, outputs, (args.keep or Path(scratch)) / str(seed))
            except Failure as failure:
                print(f"FAIL seed {seed}, opset {g.opset}, {' '.join(kinds)}: {failure}", flush=True)
                counts["failed"] += 1
    print(f"{args.end - args.first} models of {operators.total()} nodes and {len(operators)} operators: {dict(counts)}")
    sys.exit(1 if counts["failed"] or counts["discarded"] > counts["made"] else 0)


if __name__ == "__main__":
    main()
