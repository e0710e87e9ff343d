"""A model that needs no options, because it is compiled for the inputs that it meets."""

import itertools
import json
import math
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from castnet._compile import Redeclared, compile
from castnet._description import Tensor
from castnet._errors import BoundError, CompileError, Error, InputError, MisfitError, WorkspaceError
from castnet._inputs import check_given, typed
from castnet._model import Model
from castnet._native import Held
from castnet._plan import Axis, Feeds, Plan
from castnet._planner import Occasion, Planner, depends_on_data
from castnet._types import Array, dtype_of

# Beyond two, the forms that have run least lately are dropped when they are more than this, or take more than this.
MOST_FORMS = 16
MOST_BYTES = 512 << 20
# Room to grow is given up if it makes a workspace larger than this.
_AMPLE_WORKSPACE = 4 << 30
# A bound on several axes multiplies. It is lowered if it gives the outputs more room than this, which each run fills.
_AMPLE_ROOM = 32 << 20

# What stops a run that code of another plan may finish.
_REFUSALS = (BoundError, MisfitError, WorkspaceError)

Results = list[tuple[Tensor, Array]]


@dataclass(frozen=True)
class Declaration:
    """An input or an output, in ONNX's words."""

    name: str
    type: str
    shape: list[Axis | None] | None
    element: str | None
    has_default: bool


@dataclass(eq=False)
class _Form:
    plan: Plan
    model: Model
    last_use: int = 0

    def run(self, feeds: Feeds, seed: int | None) -> Results:
        function = self.model.functions[0]
        if self.plan.spared and self.room(feeds) > _AMPLE_ROOM:
            raise WorkspaceError
        if constants := self.plan.constants:
            feeds = {name: array for name, array in feeds.items() if name not in constants}
        try:
            results = self.model.run(feeds, seed=seed if function.random_state else None)
        except MemoryError:
            raise WorkspaceError("there is not enough memory for the outputs") from None
        # A view would keep all the room of a length that the data decides.
        return [
            (tensor, results[tensor.name].copy() if tensor.bounded_axes else results[tensor.name])
            for tensor in function.outputs
            if tensor.name != function.random_state
        ]

    def bytes(self) -> int:
        return self.model.weights_bytes + self.model.code_bytes + self.model.functions[0].workspace_bytes

    def room(self, feeds: Feeds) -> float:
        """About the bytes that a run gives to the outputs whose lengths the data decides."""
        shares = {size: length / self.plan.values(size).stop for size, length in self.plan.lengths(feeds).items()}
        return sum(_scaled_bytes(tensor, shares) for tensor in self.model.outputs if tensor.bounded_axes)


class AdaptiveModel:
    """An ONNX model and its compiled forms. Any number of threads may run it.

    A run takes a form that fits its inputs. If there is none, the widest plan is tried, and then narrower ones, as each
    refusal suggests, down to one for exactly these inputs.
    """

    def __init__(self, file: str | bytes, threads: int | None, options: Mapping[str, Any]) -> None:
        """`options` go to `compile`. No number of `threads` stands for one on each core."""
        self._held = Held(file, threads)
        description = json.loads(self._held.describe())
        if (declarations := description["declarations"]) is None:
            raise CompileError("this is a TFLite file, not an ONNX model: use castnet.compile")
        self.metadata: dict[str, Any] = description["metadata"]
        self.ir_version: int = declarations["ir_version"]
        self.inputs = {each["name"]: Declaration(**each) for each in declarations["inputs"]}
        self.outputs = [Declaration(**each) for each in declarations["outputs"]]
        self.compilations = 0
        self._dtypes = {name: dtype_of(each.element) for name, each in self.inputs.items() if each.element}
        self._options: dict[str, Any] = {"cpu": "native", **options, "threads": self._held.threads}
        # Runs read this without the lock, so it is replaced, never changed. The newest form comes first.
        self._forms: tuple[_Form, ...] = ()
        # By process, since a fork copies a lock without the thread that holds it.
        self._compiling: dict[int, threading.Lock] = {}
        self._clock = itertools.count(1)
        self._planner = Planner()

    def check(self) -> None:
        """Fails if no inputs could make it compile, as far as that shows without them."""
        self._held.check()

    def prepare(self) -> tuple[Tensor, ...] | None:
        """Compiles it now, and gives its outputs, if the model leaves nothing for its inputs to decide."""
        needed = [each for each in self.inputs.values() if not each.has_default]
        if not all(each.shape is not None and all(isinstance(axis, int) for axis in each.shape) for each in needed):
            return None
        plan = Plan({each.name: tuple(axis or 0 for axis in each.shape or ()) for each in needed}, {})
        try:
            self._forms = (self._compile(plan, {}),)
        except CompileError as error:
            if not depends_on_data(error):
                raise
            return None
        return self._forms[0].model.outputs

    def run(self, inputs: Mapping[str, ArrayLike], seed: int | None = None) -> Results:
        """The model's outputs, in its order."""
        feeds = self._feeds(inputs)
        refusals: dict[_Form, Error] = {}
        if (results := self._run_known(feeds, seed, refusals)) is not None:
            return results
        self._check_shapes(feeds)
        with self._compiling.setdefault(os.getpid(), threading.Lock()):
            return self._run_known(feeds, seed, refusals) or self._run_new(feeds, seed, refusals)

    def _feeds(self, inputs: Mapping[str, ArrayLike]) -> Feeds:
        feeds = {}
        for name, value in inputs.items():
            if (dtype := self._dtypes.get(name)) is None:
                self._check_names(inputs)
                raise InputError(f"the input {name!r} is a {self.inputs[name].type}, which castnet cannot take")
            feeds[name] = value if type(value) is np.ndarray and value.dtype == dtype else typed(value, name, dtype)
        return feeds

    def _check_names(self, feeds: Mapping[str, ArrayLike]) -> None:
        check_given(feeds, list(self.inputs), {name for name, each in self.inputs.items() if each.has_default})

    def _check_shapes(self, feeds: Feeds) -> None:
        self._check_names(feeds)
        for name, array in feeds.items():
            # Other runtimes take a scalar's declaration for none, and programs give it as one element of a vector.
            if not (axes := self.inputs[name].shape):
                continue
            pairs = zip(axes, array.shape, strict=False)
            if len(axes) != array.ndim or any(isinstance(axis, int) and axis != length for axis, length in pairs):
                raise InputError(f"the input {name!r} must have the shape {axes}, but has {list(array.shape)}")

    def _run_known(self, feeds: Feeds, seed: int | None, refusals: dict[_Form, Error]) -> Results | None:
        for form in self._forms:
            if form not in refusals and form.plan.fits(feeds):
                form.last_use = next(self._clock)
                try:
                    return form.run(feeds, seed)
                except _REFUSALS as refusal:
                    refusals[form] = refusal.with_traceback(None)
        return None

    def _run_new(self, feeds: Feeds, seed: int | None, refusals: dict[_Form, Error]) -> Results:
        declared = {name: self.inputs[name].shape or () for name in feeds}

        def occasion() -> Occasion:
            return Occasion(feeds, declared, [form.plan for form in self._forms])

        if refusals:
            form, refusal = next(iter(refusals.items()))
            plan = self._planner.after(form.plan, refusal, occasion())
        else:
            plan = occasion().widest()
        while True:
            earlier = self._forms
            try:
                form = self._compile(plan, feeds)
                if self._is_wasteful(form, feeds):
                    raise WorkspaceError
                self._keep(form)
                results = form.run(feeds, seed)
            except (CompileError, *_REFUSALS) as refusal:
                if isinstance(refusal, BoundError | WorkspaceError):
                    # Should no room be enough, later runs must not be left with the greatest that was tried.
                    self._forms = earlier
                plan = self._planner.after(plan, refusal, occasion())
            else:
                self._forms = tuple(other for other in self._forms if other is form or not plan.covers(other.plan))
                return results

    def _is_wasteful(self, form: _Form, feeds: Feeds) -> bool:
        """Whether it takes too much memory, and another plan may take less."""
        is_large = form.model.functions[0].workspace_bytes > _AMPLE_WORKSPACE
        if self._planner.may_lower(form.plan):
            return is_large or form.room(feeds) > _AMPLE_ROOM
        return is_large and form.plan != form.plan.tightened(feeds)

    def _compile(self, plan: Plan, feeds: Feeds) -> _Form:
        constants = {name: feeds[name] for name in plan.constants}
        options: dict[str, Any] = {**self._options, "dims": plan.sizes, "constants": constants, "bound": plan.bound}
        model = compile(Redeclared(self._held, plan.shapes), **options)
        self.compilations += 1
        return _Form(plan, model, next(self._clock))

    def _keep(self, form: _Form) -> None:
        kept = sorted((form, *self._forms), key=lambda each: (each is not form, -each.last_use))[:MOST_FORMS]
        while len(kept) > 2 and sum(each.bytes() for each in kept) > MOST_BYTES:
            kept.pop()
        self._forms = (form, *(each for each in self._forms if each in kept))


def _scaled_bytes(tensor: Tensor, shares: Mapping[Axis, float]) -> float:
    """Its most bytes, times the share of its room that each size in its open axes takes."""
    lengths = (str(length) for axis, length in enumerate(tensor.lengths) if axis not in tensor.bounded_axes)
    scale = math.prod(shares.get(word, 1) for length in lengths for word in set(re.findall(r"\w+", length)))
    return scale * math.prod(tensor.shape) * tensor.dtype.itemsize
