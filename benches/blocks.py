"""The blocks of the tiles of an aarch64 object, and how often one run passes through each.

QEMU runs a copy of the code in which each block jumps out to a counter. The products' inner loops keep only their
scalar instructions there, which takes seconds where the arithmetic would take minutes. So their sums are zero, and the
outputs mean nothing.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from checks.case import Case, read_tensors
from checks.command import execute, output_of, succeed

TOOLS = "aarch64-linux-gnu-"
DRIVER = Path(__file__).parents[1] / "checks" / "driver.c"
DRIVER_RUNS = 2
# Where the program's file lies in memory.
BASE = 0x400000
NOP = 0xD503201F
JUMP = 0x14000000

PRODUCT_KERNELS = ("attention", "conv", "matmul", "winograd")
# The instructions that products multiply with, and how many numbers each takes. Epilogues use other forms.
MULTIPLIES = {r"fmla .*\]$": 4, r"sdot ": 16, r"smull2? v\d+\.8h": 8, r"sm(ull|lal)2? v\d+\.4s": 4}

# Cranelift keeps nothing in x16 and x17 from one block to the next.
COUNTER = """
    adrp x16, counts + {slot}
    ldr x17, [x16, :lo12:counts + {slot}]
    add x17, x17, 1
    str x17, [x16, :lo12:counts + {slot}]
    .inst {word}
    b model_run + {back}
"""
COUNTER_BYTES = 24
REPORT = """
#include <stdio.h>
unsigned long counts[{blocks}];
__attribute__((destructor)) static void report(void) {{
    for (int block = 0; block < {blocks}; block++) printf("%lu\\n", counts[block]);
}}
"""


class Instruction(NamedTuple):
    address: int
    word: int
    # A branch or the load of a constant has the address that it names in `target`, and `.` in its place here.
    text: str
    target: int | None

    @property
    def is_branch(self) -> bool:
        return re.match(r"(b|b\.\w+|[ct]bn?z) ", self.text) is not None

    @property
    def products(self) -> int:
        return sum(count for form, count in MULTIPLIES.items() if re.match(form, self.text))


@dataclass(frozen=True)
class Block:
    """Straight-line code, or a whole loop that has no other inside it."""

    tile: str
    code: tuple[Instruction, ...]
    is_loop: bool

    @property
    def is_hot(self) -> bool:
        """Whether it is the inner loop of a product. The other loops of such kernels store what they compute."""
        stores = any(re.match(r"st.*\[(?!sp)", instruction.text) for instruction in self.code)
        return self.is_loop and self.tile.startswith(PRODUCT_KERNELS) and self.products > 0 and not stores

    @property
    def products(self) -> int:
        return sum(instruction.products for instruction in self.code)

    @property
    def movable(self) -> Instruction | None:
        """The first instruction that would do the same anywhere else."""
        return next((instruction for instruction in self.code if instruction.target is None), None)


def read_tiles(model: Path) -> Iterator[tuple[str, list[Instruction]]]:
    """The name and the code of each tile. What follows its return is constants."""
    listing = succeed(f"{TOOLS}objdump", "--disassemble", model)
    for name, body in re.findall(r"<model\.(\w+_tile_\d+)>:\n(.*?\tret)\n", listing, re.DOTALL):
        code = []
        for address, word, text in re.findall(r"(\w+):\t(\w+) \t(.*?)\s*(?://.*)?$", body, re.MULTILINE):
            named = re.search(r"(\w+) <.*>", text)
            plain = text.replace(named[0], ".") if named else text
            target = int(named[1], 16) if named else None
            code.append(Instruction(int(address, 16), int(word, 16), plain.replace("\t", " "), target))
        yield name, code


def split(tile: str, code: list[Instruction]) -> Iterator[Block]:
    first, end = code[0].address, code[-1].address + 4
    jumps = [(branch.target, branch.address + 4) for branch in code if branch.is_branch and branch.target is not None]
    loops = [(start, stop) for start, stop in jumps if start < stop]
    inner = [(start, stop) for start, stop in loops if not any(start < other < stop for _, other in loops)]
    edges = {first, end, *(edge for jump in jumps for edge in jump)}
    assert max(edges) == end, f"{tile} has code after its return"
    cuts = sorted(edge for edge in edges if not any(start < edge < stop for start, stop in inner))
    for start, stop in pairwise(cuts):
        yield Block(tile, tuple(code[(start - first) // 4 : (stop - first) // 4]), (start, stop) in inner)


def symbol(file: Path, name: str) -> int:
    lines = succeed(f"{TOOLS}nm", file).splitlines()
    return next(int(line.split()[0], 16) for line in lines if line.endswith(f" {name}"))


def link_counting(model: Path, blocks: Sequence[Block], moved: Sequence[Instruction], program: Path) -> None:
    """Link a program that prints how often it ran each of the instructions `moved`."""
    entry = symbol(model, "model_run")
    counters, report = program.with_suffix(".s"), program.with_suffix(".c")
    texts = (COUNTER.format(slot=8 * n, word=it.word, back=it.address + 4 - entry) for n, it in enumerate(moved))
    counters.write_text("counters:" + "".join(texts))
    report.write_text(REPORT.format(blocks=len(moved)))
    flags = ("-static", f"-Wl,-Ttext-segment={BASE:#x}", "-I", model.parent)
    succeed(f"{TOOLS}gcc", *flags, DRIVER, report, counters, model, "-o", program)

    start = symbol(program, "model_run") - entry
    distance = symbol(program, "counters") - start
    hot = (instruction for block in blocks if block.is_hot for instruction in block.code)
    patches = {it.address: NOP for it in hot if re.match(r"\w+ \{?[vqds]\d", it.text)}
    for n, instruction in enumerate(moved):
        patches[instruction.address] = JUMP | (distance + n * COUNTER_BYTES - instruction.address) // 4 % (1 << 26)
    with program.open("r+b") as file:
        for address, word in patches.items():
            file.seek(start + address - BASE)
            file.write(struct.pack("<I", word))


def count_blocks(case: Case, model: Path) -> dict[Block, int]:
    """The blocks that run on the case's first data set. `model` is its object, which has the name `model`."""
    blocks = (block for tile, code in read_tiles(model) for block in split(tile, code))
    moved = {block: block.movable for block in blocks if block.movable}
    program = model.with_name("counting")
    link_counting(model, list(moved), list(moved.values()), program)

    inputs = case.inputs(case.data_sets[0])
    tensors = [value for _, value in inputs + read_tensors(case.data_sets[0], "output")]
    files = [model.with_name(f"tensor_{n}") for n in range(len(tensors))]
    for file, tensor in zip(files, tensors, strict=True):
        file.write_bytes(tensor.tobytes())
    counts = output_of(execute("qemu-aarch64", program, len(inputs), *files, memory=None)).split()
    return {block: int(count) // DRIVER_RUNS for block, count in zip(moved, counts, strict=True) if int(count)}
