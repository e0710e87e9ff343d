"""Time fastembed's MiniLM on a thousand sentences, with ONNX Runtime and with castnet. Both must be installed.

Each time is that of a new process, from opening the model to the last embedding, so castnet's includes compiling. The
two take turns, and each figure is the median over the rounds.
"""

import argparse
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

SENTENCES = 1000
FILES = ["onnx/model.onnx", "config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
ENGINES = ["onnxruntime", "castnet"]


def sentences(most_words: int) -> list[str]:
    """Seeded runs of words from the Apache licence, of 3 words or more."""
    words, choose = re.findall(r"[\w,]+", (Path(__file__).parents[1] / "LICENSE-APACHE").read_text()), random.Random(0)
    starts = (choose.randrange(len(words) - most_words) for _ in range(SENTENCES))
    return [" ".join(words[start : start + choose.randint(3, most_words)]) for start in starts]


def embed(engine: str, folder: Path, most_words: int, batch: int) -> None:
    if engine == "castnet":
        import castnet.onnxruntime

        castnet.onnxruntime.install()
    from fastembed import TextEmbedding

    texts = sentences(most_words)
    start = time.perf_counter()
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", str(folder), specific_model_path=str(folder))
    embeddings = list(model.embed(texts, batch_size=batch))
    print(time.perf_counter() - start)
    np.save(folder / engine, embeddings)


def race(folder: Path, most_words: int, batch: int, rounds: int) -> None:
    def seconds(engine: str) -> float:
        flags = [f"--engine={engine}", f"--folder={folder}", f"--words={most_words}", f"--batch={batch}"]
        return float(subprocess.check_output([sys.executable, "-m", __spec__.name, *flags]))

    pairs = [list(map(seconds, ENGINES)) for _ in range(rounds)]
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(second / first for first, second in pairs)
    error = np.abs(np.subtract(*(np.load(folder / f"{engine}.npy") for engine in ENGINES))).max()
    if not error < 1e-4:
        sys.exit(f"the embeddings differ by {error}")
    print(
        f"3 to {most_words} words: ONNX Runtime {theirs:.2f} s, castnet {ours:.2f} s, "
        f"ratio {statistics.median(ratios):.2f} (from {ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, nargs="+", default=[30, 60, 120], help="the most in a sentence")
    parser.add_argument("--batch", type=int, default=256, help="fastembed's batch_size")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--engine", choices=ENGINES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.engine:
        return embed(options.engine, options.folder, options.words[0], options.batch)
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), Path(folder, Path(name).name))
        for most_words in options.words:
            race(Path(folder), most_words, options.batch, options.rounds)


if __name__ == "__main__":
    main()
