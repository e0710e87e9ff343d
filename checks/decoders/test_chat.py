"""The C program of examples/chat, on a tiny decoder."""

import subprocess
from pathlib import Path

import numpy as np

import castnet
from checks.command import succeed
from checks.decoders.model import Form, decoder

SOURCE = Path(__file__).parents[2] / "examples" / "chat" / "chat.c"
NAMES = {"batch": "batch_size", "new": "sequence_length", "past": "past_sequence_length"}
PROMPT, ROOM = [3, 1, 4, 1, 5, 9], 16


def test_it_gives_the_tokens_of_a_session_until_the_cache_is_full(tmp_path):
    file = decoder(Form(is_fused=True, total="total_sequence_length")).model()
    for dim in (dim for value in file.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param in NAMES:
            dim.dim_param = NAMES[dim.dim_param]
    dims = {"batch_size": 1, "sequence_length": range(1, 5), "past_sequence_length": range(ROOM)}
    dims["total_sequence_length"] = range(1, ROOM + 1)
    model = castnet.compile(file, dims, state={"past_key_values.*": "present.*"}, cpu="native")
    model.save(tmp_path / "decoder.o")
    flags = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I", tmp_path]
    succeed("cc", *flags, SOURCE, tmp_path / "decoder.o", "-o", tmp_path / "chat")

    session = model.session()

    def feed(ids):
        mask = np.ones((1, session.length + len(ids)), np.int64)
        return str(session.run({"input_ids": [ids], "attention_mask": mask})["logits"][0, -1].argmax())

    feed(PROMPT[:4])
    expected = [feed(PROMPT[4:])]
    while session.length < ROOM:
        expected.append(feed([int(expected[-1])]))

    def chat(count, end):
        prompt = " ".join(map(str, PROMPT))
        done = subprocess.run([tmp_path / "chat", count, end], input=prompt, capture_output=True, text=True)
        return done.stdout.split(), done.stderr

    assert chat("3", "-1") == (expected[:3], "")
    assert chat("99", expected[2]) == (expected[: expected.index(expected[2])], "")
    assert chat("99", "-1") == (expected, "The cache is full.\n")
