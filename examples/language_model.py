"""Train a small language model, resume it, and ship it as an int8 executable that writes text.

    python examples/language_model.py --steps 300    # trains, and leaves run.npz and the executable writer
    python examples/language_model.py --steps 600    # goes on from run.npz

The model is a decoder over bytes, with RMSNorm, rotary embeddings and SwiGLU. The text is the language
reference that comes with Python. Each batch has its own length, and so its own graph.

Touvron et al., "LLaMA: Open and Efficient Foundation Language Models", 2023.
"""

import argparse
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla import deploy

VOCABULARY, WIDTH, HEADS, LAYERS, DROPOUT = 128, 128, 4, 4, 0.1
BATCH, LENGTHS = 16, (32, 48, 64, 80, 96, 112, 128)
RATE, WARMUP, SAVE_INTERVAL = 3e-3, 50, 100
TEMPERATURE = 0.7

TEXT = np.frombuffer(re.sub(r"\s+", " ", " ".join(topics.values())).encode("ascii", "ignore"), np.uint8)


def draw_batch(rng: np.random.Generator) -> NDArray[np.int64]:
    """Pieces of the text, with one more byte than the model reads."""
    length = rng.choice(LENGTHS)
    starts = rng.integers(len(TEXT) - length, size=(BATCH, 1))
    return TEXT[starts + np.arange(length + 1)].astype(np.int64)


# ---------------------------------------------------------------- the model and its training


class Block(nn.Module):
    def call(self, x: nn.Variable) -> Any:
        drop = DROPOUT if self.training else 0
        h = PF.affine(PF.rms_normalization(x, name="norm1"), (3, HEADS, WIDTH // HEADS), -1, name="qkv")
        q, k, v = h.transpose(2, 0, 3, 1, 4)
        h = F.scaled_dot_product_attention(F.rotary_embedding(q), F.rotary_embedding(k), v, causal=True)
        x = x + F.dropout(PF.affine(h.transpose(0, 2, 1, 3), WIDTH, -2, name="out"), drop)
        h = PF.rms_normalization(x, name="norm2")
        h = F.swish(PF.affine(h, 3 * WIDTH, -1, name="gate")) * PF.affine(h, 3 * WIDTH, -1, name="up")
        return x + F.dropout(PF.affine(h, WIDTH, -1, name="down"), drop)


class Decoder(nn.Module):
    def __init__(self) -> None:
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))

    def call(self, tokens: nn.Variable) -> Any:
        h = self.blocks(PF.embed(tokens, VOCABULARY, WIDTH))
        return PF.affine(PF.rms_normalization(h), VOCABULARY, -1)


def train(steps: int, checkpoint: Path) -> Decoder:
    model, solver, rng = Decoder(), S.AdamW(RATE), np.random.default_rng(0)
    print(model.summary(nn.Variable((BATCH, max(LENGTHS)))))
    solver.set_parameters(model.get_parameters())
    run = {"model": model, "solver": solver, "rng": rng}
    done = nn.load_checkpoint(checkpoint, **run)["step"] if checkpoint.exists() else 0
    for step in range(done + 1, steps + 1):
        tokens = nn.Variable.from_numpy_array(draw_batch(rng))
        loss = F.softmax_cross_entropy(model(tokens[:, :-1]), tokens[:, 1:, None]).mean()
        loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        norm = solver.clip_grad_by_global_norm(1.0)
        solver.set_learning_rate(RATE * min(step / WARMUP, (WARMUP / step) ** 0.5))
        solver.update()
        if step % SAVE_INTERVAL == 0 or step == steps:
            print(f"step {step}: loss {loss.item():.3f}, gradient norm {norm:.2f}")
            nn.save_checkpoint(checkpoint, **run, step=step)
    return model


# ---------------------------------------------------------------- shipping it


def ship(model: Decoder, path: Path) -> None:
    """Each run of the program takes a text of any length, and gives it back with one more byte."""

    def build(length: int) -> Any:
        text = nn.Variable((length,), dtype=np.uint8)
        logits = model.eval()(text[None])[0, -1]
        # With this noise, the largest score is a draw from the softmax.
        gumbel = -F.log(-F.log(F.rand(shape=logits.shape)))
        drawn = (logits / TEMPERATURE + gumbel).argmax(keepdims=True)
        return {"text": text}, {"longer": F.concatenate(text, drawn).astype(np.uint8)}

    deploy.save(path, build, precision="int8")


def generate(path: Path, prompt: bytes, count: int) -> str:
    writer, text = deploy.load(path), prompt
    for _ in range(count):
        text += writer(np.frombuffer(text[-max(LENGTHS) :], np.uint8))[-1:].tobytes()
    return text.decode()


def main(arguments: list[str] | None = None) -> str:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=600, help="in all, with those of earlier runs")
    parser.add_argument("--folder", type=Path, default=Path("language_model"), help="for the run's files")
    parser.add_argument("--prompt", default="The statement ")
    parser.add_argument("--bytes", type=int, default=300, help="how many to generate")
    options = parser.parse_args(arguments)
    if not options.prompt or not options.prompt.isascii():
        parser.error("the prompt must be one or more ASCII characters")

    nn.seed(313)
    options.folder.mkdir(parents=True, exist_ok=True)
    model = train(options.steps, options.folder / "run.npz")
    path = options.folder / {"linux": "writer", "win32": "writer.exe"}.get(sys.platform, "writer.nbla")
    ship(model, path)
    text = generate(path, options.prompt.encode(), options.bytes)
    print(text)
    return text


if __name__ == "__main__":
    main()
