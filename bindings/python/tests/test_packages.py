"""Packages that were written for ONNX Runtime, unchanged, on their real models.

This file is also the program that uses them. It runs once with each runtime, in a process of its own.
"""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM = ["onnx/model.onnx", "config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
TEXT = "Hello. The rain stopped before noon, and the boats went out again."


def use_packages(folder):
    from fastembed import TextEmbedding
    from faster_whisper import vad
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / Path(VOICE).name)
    speech = [
        chunk.audio_float_array for chunk in voice.synthesize(TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    ]
    noisy = [chunk.audio_float_array for _ in range(2) for chunk in voice.synthesize("Hello.")]

    # Both detectors hear the first voice, at 16 kHz and with silence around each sentence.
    if not (sound := folder / "sound.npy").exists():
        joined = np.concatenate([np.pad(sentence, 30_000) for sentence in speech])
        np.save(
            sound, np.interp(np.arange(0, len(joined), 22_050 / 16_000), np.arange(len(joined)), joined).astype("f")
        )
    sound, detector = np.load(sound), vad.get_vad_model()
    chances = [detector(sound[: 512 * frames].copy()) for frames in (1, 40, len(sound) // 512)]

    embedder = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", str(folder), specific_model_path=str(folder))
    sentences = [" ".join((TEXT.split() * 9)[start : start + 1 + start * 7 % 60]) for start in range(40)]
    embeddings = [*embedder.embed(sentences, batch_size=16), *embedder.query_embed("boats")]

    return {
        "sessions": {type(each).__module__ for each in (voice.session, detector.session, embedder.model.model)},
        "speech": speech,
        "noisy": noisy,
        "chances": chances,
        "spans": vad.get_speech_timestamps(sound),
        "embeddings": embeddings,
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """ONNX Runtime's, and castnet's."""
    folder = tmp_path_factory.mktemp("packages")
    for source, names in {"rhasspy/piper-voices": [VOICE, f"{VOICE}.json"], "Xenova/all-MiniLM-L6-v2": MINILM}.items():
        for name in names:
            shutil.copy(hf_hub_download(source, name), folder / Path(name).name)
    runs = [subprocess.check_output([sys.executable, __file__, folder, *flags]) for flags in ([], ["--castnet"])]
    theirs, ours = map(pickle.loads, runs)
    assert [{name.split(".")[0] for name in each["sessions"]} for each in (theirs, ours)] == [
        {"onnxruntime"},
        {"castnet"},
    ]
    return theirs, ours


def assert_agree(results, key, count, tolerance):
    theirs, ours = (each[key] for each in results)
    assert len(theirs) == count
    for expected, found in zip(theirs, ours, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)


def test_piper_speaks(results):
    assert_agree(results, "speech", 2, 2e-3)
    first, second = results[1]["noisy"]
    assert not np.array_equal(first, second) and 0.05 < first.std() < 0.5


def test_faster_whisper_finds_the_speech(results):
    assert_agree(results, "chances", 3, 1e-4)
    assert results[0]["spans"] == results[1]["spans"] and len(results[1]["spans"]) == 2


def test_fastembed_embeds(results):
    assert_agree(results, "embeddings", 41, 1e-5)


if __name__ == "__main__":
    if "--castnet" in sys.argv:
        import castnet.onnxruntime

        castnet.onnxruntime.install()
    pickle.dump(use_packages(Path(sys.argv[1])), sys.stdout.buffer)
