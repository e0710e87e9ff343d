"""Each step agrees with ONNX Runtime's, and with one run over the whole text."""

import numpy as np
import pytest
from onnx import helper

import castnet
from checks.decoders.model import DEPTH, KEY_HEADS, VOCABULARY, WIDTH, Form, decoder
from checks.faults.graph import FLOAT, FLOAT16, Graph
from checks.onnx_runtime import run_onnx_runtime

FORMS = {
    "optimum": Form(),
    "optimum-for-one-token": Form(total="past + 1"),
    "merged": Form(is_merged=True, total="new"),
    "merged-with-encoder": Form(is_merged=True, has_encoder=True, total="total"),
    "genai": Form(is_fused=True, total="total"),
    "halves-with-encoder": Form(is_merged=True, has_encoder=True, total="total", inner=FLOAT16, outer=FLOAT16),
    "halves-inside-with-encoder": Form(is_merged=True, has_encoder=True, total="total", inner=FLOAT16),
    "halves-inside-genai": Form(is_fused=True, total="total", inner=FLOAT16),
}
ROOM, CHUNK, FRAMES = 4096, 80, 9
# Past two panels of keys, and past a block of queries.
STEPS = [CHUNK, 1, 1, 61, 1, 3, 1]


def compiled(form, batch):
    ranges = {"new": range(1, CHUNK + 1), "past": range(ROOM), "total": range(1, ROOM + 1), "frames": range(1, 1000)}
    model = decoder(form).model()
    named = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
    dims = {"batch": batch} | {name: size for name, size in ranges.items() if name in named}
    return castnet.compile(model, dims=dims, state={"past_key_values.*": "present.*"}, cpu="native")


class Text:
    def __init__(self, form, mask):
        rng = np.random.default_rng(0)
        self.model = decoder(form).model()
        self.mask, self.ids = mask, rng.integers(0, VOCABULARY, mask.shape)
        self.encoded = rng.standard_normal((len(mask), FRAMES, WIDTH), np.float32)
        self.encoded = self.encoded.astype(helper.tensor_dtype_to_np_dtype(form.outer))
        self.names = [value.name for value in self.model.graph.input]

    def feeds(self, start, end):
        known = {
            "input_ids": self.ids[:, start:end],
            "attention_mask": self.mask[:, :end],
            "position_ids": np.maximum(self.mask.cumsum(1) - 1, 0)[:, start:end],
            "use_cache_branch": np.array([start > 0]),
            "encoded": self.encoded,
        }
        return {name: known[name] for name in self.names if name in known}

    def reference(self, steps):
        """For each step, its feeds and ONNX Runtime's logits."""
        empty = np.zeros((len(self.mask), KEY_HEADS, 0, DEPTH), self.encoded.dtype)
        cache = {name: empty for name in self.names if name.startswith("past")}
        for count, end in zip(steps, np.cumsum(steps), strict=True):
            feeds = self.feeds(end - count, end)
            outputs = run_onnx_runtime(self.model.SerializeToString(), feeds | cache)
            present = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
            cache |= {name: value for name, value in present.items() if value.size}
            yield feeds, outputs["logits"]


def assert_close(form, found, expected):
    tolerance = 1e-2 if form.inner == FLOAT16 else 1e-4
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_steps(form):
    model, text = compiled(form, 1), Text(form, np.ones((1, sum(STEPS)), np.int64))
    session, found = model.session(), []
    for feeds, expected in text.reference(STEPS):
        found.append(session.run(feeds)["logits"])
        assert_close(form, found[-1], expected)
    ((_, whole),) = text.reference([sum(STEPS)])
    assert_close(form, np.hstack(found), whole)

    session.rewind(70)
    assert_close(form, session.run(text.feeds(70, 140))["logits"], whole[:, 70:140])
    session.reset()
    assert_close(form, session.run(text.feeds(0, 5))["logits"], whole[:, :5])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_no_kernel_but_attention_passes_over_the_cache(form):
    sizes = {"batch": 1, "new": 1, "past": range(ROOM)} | (
        {"total": range(1, ROOM + 1)} if form.total == "total" else {}
    )
    sizes |= {"frames": 3} if form.has_encoder else {}
    model = castnet.compile(decoder(form).model(), dims=sizes, state={"past_key_values.*": "present.*"}, cpu="native")
    one_tensor = 4 * KEY_HEADS * ROOM * DEPTH
    assert model.functions[0].workspace_bytes < one_tensor / 2


@pytest.mark.parametrize("name", ["optimum", "genai"])
def test_a_batch_of_two_lengths(name):
    form, mask = FORMS[name], np.ones((2, 12), np.int64)
    # Optimum pads a prompt at its start, and genai at its end.
    mask[1, slice(5, 9) if form.is_fused else slice(4)] = 0
    session, real = compiled(form, 2).session(), mask.astype(bool)
    for feeds, expected in Text(form, mask).reference([9, 1, 1, 1]):
        is_real = real[:, session.length : feeds["attention_mask"].shape[1]]
        assert_close(form, session.run(feeds)["logits"][is_real], expected[is_real])


def test_a_batch_does_not_widen_a_cache_of_halves():
    floats, halves = (compiled(Form(is_fused=True, total="total", inner=t, outer=t), 2) for t in (FLOAT, FLOAT16))
    assert halves.functions[0].workspace_bytes <= floats.functions[0].workspace_bytes


def test_keys_and_values_in_one_tensor_grow_in_place():
    g = Graph("stacked")
    past = g.declare("past", FLOAT, [2, 1, 2, "past", DEPTH])
    weights = [g.weight(WIDTH, 6 * DEPTH), g.weight(6 * DEPTH)]
    inputs = [g.declare("x", FLOAT, [1, "new", WIDTH]), *weights, "", past]
    g.multi("Attention", inputs, ["y", "present"], domain="com.microsoft", num_heads=2, unidirectional=1)
    g.outputs += [helper.make_tensor_value_info(name, FLOAT, None) for name in ("y", "present")]
    dims = {"new": range(1, 4), "past": range(ROOM)}
    model = castnet.compile(g.model(), dims=dims, state={"past": "present"}, cpu="native")
    assert model.functions[0].workspace_bytes < 4 * ROOM * DEPTH
    session, x = model.session(), g.normal(1, 5, WIDTH)
    whole = run_onnx_runtime(g.model().SerializeToString(), {"x": x} | session.state())["y"]
    session.run({"x": x[:, :3]})
    session.rewind(2)
    assert_close(Form(), session.run({"x": x[:, 2:]})["y"], whole[:, 2:])


def test_a_first_step_that_has_a_past_is_refused():
    form = FORMS["merged"]
    session, text = compiled(form, 1).session(), Text(form, np.ones((1, 8), np.int64))
    session.run(text.feeds(0, 4))
    with pytest.raises(castnet.Error, match="sizes"):
        session.run(text.feeds(4, 8) | {"use_cache_branch": np.array([False])})
    assert session.length == 4
