"""What one compiled form of a model takes, and how that is chosen from the inputs at hand."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from castnet._types import Array

Feeds = Mapping[str, Array]
Axis = int | str
"""A number, or the name of a size."""
Declared = Mapping[str, Sequence[Axis | None]]
"""The axes of each input, as the model has them."""

# The first inputs are often far smaller than later ones. So rooms start this large, unless that gives an input more
# than this many elements. A run touches only as much of a workspace as its real sizes need.
_LEAST_ROOM = 512
_LEAST_BATCH = 256
_SMALL_INPUT = 1 << 18


@dataclass(frozen=True)
class Plan:
    shapes: dict[str, tuple[Axis, ...]]
    sizes: dict[str, range]
    constants: dict[str, bytes] = field(default_factory=dict)
    """The inputs whose values are part of the code."""
    bound: int | None = None
    spared: tuple[str, ...] = ()
    """The inputs that would be constants, but for the bound."""

    def fits(self, feeds: Feeds) -> bool:
        if feeds.keys() != self.shapes.keys():
            return False
        chosen: dict[Axis, int] = {}
        for name, axes in self.shapes.items():
            if (shape := feeds[name].shape) == axes:
                continue
            if len(shape) != len(axes):
                return False
            for axis, length in zip(axes, shape):  # noqa: B905 (the keyword takes longer than the rest)
                if length != axis and (length not in self.values(axis) or chosen.setdefault(axis, length) != length):
                    return False
        return not self.constants or all(feeds[name].tobytes() == value for name, value in self.constants.items())

    def covers(self, other: "Plan") -> bool:
        """Whether all that fits `other` fits this."""
        ranks = [{name: len(axes) for name, axes in plan.shapes.items()} for plan in (self, other)]
        if ranks[0] != ranks[1] or not self.constants.items() <= other.constants.items():
            return False
        pairs = {pair for name, axes in self.shapes.items() for pair in zip(axes, other.shapes[name], strict=True)}
        ends = ((mine, other.values(theirs)[end]) for mine, theirs in pairs for end in (0, -1))
        return len(dict(pairs)) == len(pairs) and all(length in self.values(mine) for mine, length in ends)

    def values(self, axis: Axis) -> range:
        return self.sizes[axis] if isinstance(axis, str) else range(axis, axis + 1)

    def fixing(self, sizes: Collection[Axis], feeds: Feeds) -> "Plan":
        """The same, but with these sizes at the lengths that `feeds` have."""
        fixed = {size: length for size, length in self.lengths(feeds).items() if size in sizes}
        shapes = {name: tuple(fixed.get(axis, axis) for axis in axes) for name, axes in self.shapes.items()}
        return replace(
            self, shapes=shapes, sizes={size: each for size, each in self.sizes.items() if size not in fixed}
        )

    def without_ones(self, feeds: Feeds) -> "Plan":
        """A length of 1 broadcasts and is squeezed out. Here it is settled for each size whether it has one."""
        plan = self.fixing({size for size, length in self.lengths(feeds).items() if length <= 1}, feeds)
        return replace(plan, sizes={size: range(2, each.stop) for size, each in plan.sizes.items()})

    def tightened(self, feeds: Feeds) -> "Plan":
        """With little room beyond `feeds`."""
        ends = {size: length + length // 4 + 1 for size, length in self.lengths(feeds).items()}
        return replace(
            self, sizes={size: range(each.start, min(each.stop, ends[size])) for size, each in self.sizes.items()}
        )

    def holding(self, names: Collection[str], feeds: Feeds) -> "Plan":
        """With the values of these inputs as constants."""
        plan = self.fixing([axis for name in names for axis in self.shapes[name]], feeds)
        return replace(plan, constants=self.constants | {name: feeds[name].tobytes() for name in names})

    def unbounded(self, feeds: Feeds) -> "Plan":
        """With the inputs that were spared as constants, in place of the bound."""
        return replace(self.holding(self.spared, feeds), bound=None, spared=())

    def lengths(self, feeds: Feeds) -> dict[Axis, int]:
        """What each size is in `feeds`."""
        pairs = (pair for name, axes in self.shapes.items() for pair in zip(axes, feeds[name].shape, strict=True))
        return {axis: length for axis, length in pairs if isinstance(axis, str)}


def widest(feeds: Feeds, declared: Declared, earlier: Sequence[Plan]) -> Plan:
    """A plan for `feeds`, for the sizes of the `earlier` plans, and for those that are likely to follow.

    A model's names for its axes are only a hint, which exporters get wrong and other runtimes ignore. Axes of one name
    are one size for as long as they have been equal. A length that has always been 1 stays fixed.
    """
    names: dict[object, str] = {}
    sizes: dict[str, range] = {}

    def settle(name: str, position: int, length: int) -> Axis:
        shape = feeds[name].shape
        stated = declared[name][position] if declared[name] else None
        before = [
            (plan, plan.shapes[name][position]) for plan in earlier if len(plan.shapes.get(name, ())) == len(shape)
        ]
        ranges = [plan.values(axis) for plan, axis in before]
        if isinstance(stated, int) or {range(length, length + 1), *ranges} == {range(1, 2)}:
            return length
        key = (stated or position, length, *(axis for _, axis in before))
        if key not in names:
            is_plain = stated and stated.isascii() and stated.isidentifier()
            size = names[key] = _fresh(stated if stated and is_plain else "size", sizes)
            high = max([length, *(each[-1] for each in ranges)])
            has_room = any(len(each) > 1 and high in each for each in ranges)
            low = min([1, length, *(each.start for each in ranges)])
            sizes[size] = range(low, (high if has_room else _grown(high)) + 1)
        return names[key]

    shapes = {name: tuple(settle(name, *axis) for axis in enumerate(array.shape)) for name, array in feeds.items()}
    return Plan(shapes, _roomy(shapes.values(), sizes))


def _grown(length: int) -> int:
    """Two to four times as much."""
    return 2 << (max(length, 1) - 1).bit_length()


def _roomy(shapes: Collection[tuple[Axis, ...]], sizes: dict[str, range]) -> dict[str, range]:
    """`sizes`, of which those that are small have more room. Batches come last."""
    rooms = {size: each[-1] for size, each in sizes.items()}
    batches = {axes[0] for axes in shapes if len(axes) > 1}

    def can_double(size: str) -> bool:
        doubled = rooms | {size: 2 * rooms[size]}
        elements = (math.prod(doubled[a] if isinstance(a, str) else a for a in axes) for axes in shapes if size in axes)
        return rooms[size] < (_LEAST_BATCH if size in batches else _LEAST_ROOM) and max(elements) <= _SMALL_INPUT

    while small := [size for size in rooms if can_double(size)]:
        rooms[min(small, key=lambda size: (size in batches, rooms[size]))] *= 2
    return {size: range(each.start, rooms[size] + 1) for size, each in sizes.items()}


def _fresh(name: str, taken: Collection[str]) -> str:
    return next(each for each in (name, *(f"{name}_{n}" for n in range(len(taken) + 1))) if each not in taken)
