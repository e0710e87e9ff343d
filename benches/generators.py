"""Engines that generate text with SmolLM2-135M. Each is imported only in the process that times it."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from checks.case import Array, Case, Tensors

CHUNK, ROOM = 512, 2048
LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, DEPTH, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152
PAST, PRESENT = "past_key_values.", "present."

# Takes the next tokens and how many came before, and gives the logits if it can. With none before, it starts afresh.
Step = Callable[[Sequence[int], int], Array | None]


def graph(case: Case) -> onnx.GraphProto:
    return onnx.load(case.model, load_external_data=False).graph


def dims(case: Case) -> dict[str, int | range]:
    """Exporters differ in which of these they name."""
    known: dict[str, int | range] = {
        "batch_size": 1,
        "kv_cache_dim": DEPTH,
        "sequence_length": range(1, CHUNK + 1),
        "past_sequence_length": range(ROOM),
        "total_sequence_length": range(1, ROOM + 1),
    }
    named = {dim.dim_param for value in graph(case).input for dim in value.type.tensor_type.shape.dim}
    return {name: size for name, size in known.items() if name in named}


def feeds(names: Sequence[str], ids: Sequence[int], past: int) -> Tensors:
    end = past + len(ids)
    known = {"input_ids": np.array(ids), "attention_mask": np.ones(end), "position_ids": np.arange(past, end)}
    return {name: value[None].astype(np.int64) for name, value in known.items() if name in names}


def castnet(case: Case, threads: int) -> Step:
    import castnet

    model = castnet.compile(case.model, dims(case), state={f"{PAST}*": f"{PRESENT}*"}, threads=threads)
    session, names = model.session(), [tensor.name for tensor in model.inputs]

    def step(ids: Sequence[int], past: int) -> Array:
        if not past:
            session.reset()
        return session.run(feeds(names, ids, past))["logits"]

    return step


def onnxruntime(case: Case, threads: int) -> Step:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    runtime = ort.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
    names = [value.name for value in runtime.get_inputs()]
    empty = {name: np.zeros((1, KEY_HEADS, 0, DEPTH), np.float32) for name in names if name.startswith(PAST)}
    wanted, cache = ["logits", *(name.replace(PAST, PRESENT) for name in empty)], dict(empty)

    def step(ids: Sequence[int], past: int) -> Array:
        logits, *present = runtime.run(wanted, feeds(names, ids, past) | (cache if past else empty))
        cache.update(zip(empty, present, strict=True))
        return np.asarray(logits)

    return step


def genai(case: Case, threads: int) -> Step:
    """ONNX Runtime with the cache updated in place."""
    import onnxruntime_genai as og

    config = og.Config(str(case.folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = og.Model(config)
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=ROOM)
    generator = og.Generator(model, parameters)

    def step(ids: Sequence[int], past: int) -> None:
        if not past:
            generator.rewind_to(0)
        generator.append_tokens(np.array(ids, np.int32))

    return step


def write_gguf(path: Path) -> None:
    """The model's shapes with seeded weights, which take the same time as the real ones."""
    import gguf

    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    settings = {"context_length": ROOM, "embedding_length": WIDTH, "feed_forward_length": HIDDEN,
                "block_count": LAYERS, "head_count": HEADS, "head_count_kv": KEY_HEADS, "vocab_size": VOCABULARY,
                "layer_norm_rms_eps": 1e-5, "tokenizer_model": "none"}  # fmt: skip
    for key, value in settings.items():
        getattr(writer, f"add_{key}")(value)
    square, keys, wide = [WIDTH, WIDTH], [KEY_HEADS * DEPTH, WIDTH], [HIDDEN, WIDTH]
    layer = {"attn_norm": [WIDTH], "attn_q": square, "attn_k": keys, "attn_v": keys, "attn_output": square,
             "ffn_norm": [WIDTH], "ffn_gate": wide, "ffn_up": wide, "ffn_down": wide[::-1]}  # fmt: skip
    shapes = {"token_embd": [VOCABULARY, WIDTH], "output_norm": [WIDTH]}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.standard_normal(shape, np.float32) / 24 + (len(shape) == 1))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama:
    """llama.cpp, in Q4_0 if the case has narrow weights. Of a prompt it computes only the last logits."""

    def __init__(self, case: Case, threads: int) -> None:
        import llama_cpp as api

        self.api, self.silence = api, api.llama_log_callback(lambda *_: None)
        api.llama_log_set(self.silence, None)
        api.llama_backend_init()
        with TemporaryDirectory() as scratch:
            write_gguf(file := Path(scratch, "f32.gguf"))
            if any(node.op_type == "MatMulNBits" for node in graph(case).node):
                recipe = api.llama_model_quantize_default_params()
                recipe.ftype, recipe.pure = api.LLAMA_FTYPE_MOSTLY_Q4_0, True
                api.llama_model_quantize(bytes(file), bytes(file := Path(scratch, "q4.gguf")), recipe)
            model = api.llama_model_load_from_file(bytes(file), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = ROOM, threads, threads
        self.context = api.llama_init_from_model(model, options)

    def __call__(self, ids: Sequence[int], past: int) -> None:
        if not past:
            self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)
        tokens = (self.api.llama_token * len(ids))(*ids)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError("llama.cpp failed")


ENGINES: dict[str, Callable[[Case, int], Step]] = {
    "castnet": castnet,
    "onnxruntime": onnxruntime,
    "genai": genai,
    "llama.cpp": Llama,
}
