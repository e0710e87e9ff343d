"""Measure how the compiler's time and memory grow with a chain of nodes, and print a Markdown table."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.costs import compile_cost
from benches.race import print_row
from checks.case import Case
from checks.faults.graph import FLOAT, Graph

LENGTHS = (2_000, 20_000)
LINKS: dict[str, Callable[[Graph, str], str]] = {
    "Elementwise": lambda g, x: g.op("Tanh", g.op("Add", x, g.weight(8))),
    "Products": lambda g, x: g.op("Relu", g.op("MatMul", x, g.weight(8, 8))),
    "Residual convolutions": lambda g, x: g.op("Add", x, g.op("Conv", x, g.weight(8, 8, 3), pads=[1, 1])),
    "Softmax and transposes": lambda g, x: g.op("Softmax", g.op("Transpose", x, perm=[0, 2, 1])),
}


def cost(link: Callable[[Graph, str], str], length: int) -> tuple[float, float]:
    g = Graph("chain")
    x = g.declare("x", FLOAT, [1, 8, 8])
    while len(g.nodes) < length:
        x = link(g, x)
    g.output(x)
    with TemporaryDirectory() as scratch:
        case = Case(Path(scratch))
        g.save(case.model)
        return min(compile_cost(case, Path(scratch, "model.cnb")) for _ in range(2))


def main() -> None:
    print_row(["Chain", *(f"{length:,} nodes" for length in LENGTHS)])
    print_row(["---", *["---:"] * len(LENGTHS)])
    for name, link in LINKS.items():
        print_row([name, *("{:.2f} s, {:.0f} MB".format(*cost(link, length)) for length in LENGTHS)])


if __name__ == "__main__":
    main()
