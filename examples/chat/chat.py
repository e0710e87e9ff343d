"""Chat with SmolLM2-135M-Instruct in a terminal: python chat.py FOLDER. The README says how to export the model."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import castnet

SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CHUNK, ROOM, LONGEST_ANSWER = 128, 2048, 400
TEMPERATURE, REPETITION_PENALTY = 0.3, 2.0
DIMS: dict[str, int | range] = {
    "batch_size": 1,
    "kv_cache_dim": 64,
    "sequence_length": range(1, CHUNK + 1),
    "past_sequence_length": range(ROOM),
    "total_sequence_length": range(1, ROOM + 1),
}


def feed(session: castnet.Session, tokens: list[int]) -> NDArray[np.float32]:
    """Add the tokens to the cache, and return the logits of the next."""
    for start in range(0, len(tokens), CHUNK):
        ids = np.array([tokens[start : start + CHUNK]], np.int64)
        mask = np.ones((1, session.length + ids.size), np.int64)
        logits = session.run({"input_ids": ids, "attention_mask": mask})["logits"]
    return np.asarray(logits[0, -1])


def sample(logits: NDArray[np.float32], said: list[int]) -> int:
    """So small a model soon repeats itself, unless that costs it something."""
    logits[said] -= REPETITION_PENALTY
    return int(np.argmax(logits / TEMPERATURE + np.random.default_rng().gumbel(size=logits.size)))


def answer(session: castnet.Session, tokenizer: Tokenizer, question: str) -> Iterator[str]:
    text = DecodeStream(skip_special_tokens=True)
    logits = feed(session, tokenizer.encode(("" if session.length else SYSTEM) + TURN.format(question)).ids)
    said: list[int] = []
    while len(said) < LONGEST_ANSWER and (token := sample(logits, said)) != tokenizer.token_to_id("<|im_end|>"):
        yield text.step(tokenizer, token) or ""
        said.append(token)
        logits = feed(session, [token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it has model.onnx and tokenizer.json")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    state = {"past_key_values.*": "present.*"}
    session = castnet.compile(args.folder / "model.onnx", DIMS, state=state, threads=args.threads).session()
    while True:
        try:
            for piece in answer(session, tokenizer, input("> ")):
                print(piece, end="", flush=True)
            print()
        except castnet.StateFullError:
            print("\n(The cache is full, so the conversation starts again.)")
            session.reset()
        except (EOFError, KeyboardInterrupt):
            return


if __name__ == "__main__":
    main()
