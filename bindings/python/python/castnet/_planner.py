"""Which plan to try after one that the compiler, or a run, has refused."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from castnet._errors import BoundError, CompileError, Error, MisfitError, WorkspaceError
from castnet._plan import Declared, Feeds, Plan, widest

_FIRST_BOUND = 2048
_LEAST_BOUND = 8
# The most elements of an input whose value may become part of the code.
_MOST_IN_SETTING = 1024


@dataclass(frozen=True)
class Occasion:
    """A run that needs new code."""

    feeds: Feeds
    declared: Declared
    earlier: Sequence[Plan]
    """Those of the forms that there are."""

    def widest(self) -> Plan:
        return widest(self.feeds, self.declared, self.earlier)

    def settings(self) -> list[str]:
        """The inputs that are small enough to be constants."""
        return [name for name, array in self.feeds.items() if array.size <= _MOST_IN_SETTING]


class Planner:
    """Each remedy is narrower than its plan, or has another bound, or more constants. So a search ends."""

    def __init__(self) -> None:
        # The greatest bound that has not proved to take too much memory.
        self._ample_bound = sys.maxsize

    def after(self, plan: Plan, refusal: Error, occasion: Occasion) -> Plan:
        """The plan to try next. If there is none, the refusal stands."""
        if (other := next((each for each in self._remedies(plan, refusal, occasion) if each != plan), None)) is None:
            raise refusal
        return other

    def may_lower(self, plan: Plan) -> bool:
        """A bound that a run has needed stays, unless constants can take its place."""
        bound = plan.bound or 0
        return bound > _LEAST_BOUND and (bool(plan.spared) or bound <= min(self._ample_bound, _FIRST_BOUND))

    def _remedies(self, plan: Plan, refusal: Error, occasion: Occasion) -> Iterator[Plan]:
        feeds = occasion.feeds
        if isinstance(refusal, BoundError):
            bound = 4 * (plan.bound or _FIRST_BOUND)
            yield plan.unbounded(feeds) if plan.spared and bound > self._ample_bound else replace(plan, bound=bound)
        elif isinstance(refusal, MisfitError):
            if plan.without_ones(feeds).shapes != plan.shapes:
                yield plan.without_ones(feeds)
            if plan.spared:
                yield plan.unbounded(feeds)
        else:
            if isinstance(refusal, WorkspaceError) or "is too large" in str(refusal):
                yield from self._with_less_bound(plan, feeds)
            if isinstance(refusal, CompileError):
                yield from self._as_advised(plan, refusal, occasion)
            yield plan.tightened(feeds)
        yield plan.fixing(plan.sizes, feeds)
        if isinstance(refusal, CompileError) or (plan.bound and isinstance(refusal, MisfitError)):
            yield from _with_suspects_held(plan, refusal, occasion)

    def _with_less_bound(self, plan: Plan, feeds: Feeds) -> Iterator[Plan]:
        if self.may_lower(plan) and (plan.spared or plan == plan.tightened(feeds)):
            self._ample_bound = min(self._ample_bound, (plan.bound or _FIRST_BOUND) // 4)
            yield replace(plan, bound=self._ample_bound)
        elif plan.spared:
            yield plan.unbounded(feeds)

    def _as_advised(self, plan: Plan, refusal: CompileError, occasion: Occasion) -> Iterator[Plan]:
        """The compiler names the flags that would help."""
        message, feeds = str(refusal), occasion.feeds
        settings = occasion.settings() if depends_on_data(refusal) else []
        named = [name for name in settings if f"--const {name}=FILE" in message or f'the input "{name}"' in message]
        # An input that keeps changing is better off with room for what it decides.
        is_restless = sum(not each.constants.keys().isdisjoint(named) for each in occasion.earlier) >= 2
        if "--bound" in message and not plan.bound and (is_restless or "--const" not in message):
            bound = max([min(_FIRST_BOUND, self._ample_bound), *(each.bound or 0 for each in occasion.earlier)])
            yield replace(plan, bound=bound, spared=tuple(named) if is_restless else ())
        yield plan.holding(named, feeds)
        yield plan.without_ones(feeds)
        yield plan.fixing([size for size in plan.sizes if f"--dim {size}=" in message], feeds)


def _with_suspects_held(plan: Plan, refusal: Error, occasion: Occasion) -> Iterator[Plan]:
    """Where no input is named, switches are the likeliest cause, as of a branch that does not fit these shapes."""
    feeds, settings = occasion.feeds, occasion.settings()
    integers = [name for name in settings if feeds[name].dtype.kind in "biu" and feeds[name].ndim <= 1]
    numbers = [name for name in settings if feeds[name].size == 1]
    switches = [name for name in integers if name in numbers]
    suspects = [[name for name in switches if feeds[name].dtype == bool], switches]
    suspects += [numbers, integers] if plan.bound or depends_on_data(refusal) else []
    for names in suspects:
        if set(names) - plan.constants.keys():
            yield occasion.widest().holding([*plan.constants, *names], feeds)


def depends_on_data(error: Error) -> bool:
    return any(words in str(error) for words in ("--const", "--bound", "depends on the data"))
