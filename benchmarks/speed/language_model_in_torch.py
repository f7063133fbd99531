"""The model and the training loop of examples/language_model.py, in PyTorch."""

import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

VOCABULARY, WIDTH, HEADS, LAYERS, DROPOUT = 128, 128, 4, 4, 0.1
BATCH, LENGTHS = 16, (32, 48, 64, 80, 96, 112, 128)
RATE, WARMUP, SAVE_INTERVAL = 3e-3, 50, 100

TEXT = np.frombuffer(re.sub(r"\s+", " ", " ".join(topics.values())).encode("ascii", "ignore"), np.uint8)


def draw_batch(rng: np.random.Generator) -> NDArray[np.int64]:
    length = rng.choice(LENGTHS)
    starts = rng.integers(len(TEXT) - length, size=(BATCH, 1))
    return TEXT[starts + np.arange(length + 1)].astype(np.int64)


def rotary_embedding(x: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    angles = torch.arange(x.shape[-2])[:, None] * 10000 ** (torch.arange(a.shape[-1]) / -a.shape[-1])
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2, self.drop = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH), nn.Dropout(DROPOUT)
        self.qkv, self.gate, self.up = (nn.Linear(WIDTH, 3 * WIDTH) for _ in range(3))
        self.out, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(3 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> Any:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        h = F.scaled_dot_product_attention(rotary_embedding(q), rotary_embedding(k), v, is_causal=True)
        x = x + self.drop(self.out(h.transpose(1, 2).flatten(2)))
        h = self.norm2(x)
        return x + self.drop(self.down(F.silu(self.gate(h)) * self.up(h)))


def decoder() -> nn.Module:
    first, last = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
    return nn.Sequential(first, *(Block() for _ in range(LAYERS)), nn.RMSNorm(WIDTH), last)


def train(steps: int, checkpoint: Path) -> nn.Module:
    model, rng, done = decoder(), np.random.default_rng(0), 0
    print(model)
    solver = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    if checkpoint.exists():
        weights, states, rng.bit_generator.state, seed, done = torch.load(checkpoint)
        model.load_state_dict(weights)
        solver.load_state_dict(states)
        torch.set_rng_state(seed)
    for step in range(done + 1, steps + 1):
        tokens = torch.from_numpy(draw_batch(rng))
        loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        solver.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        solver.param_groups[0]["lr"] = RATE * min(step / WARMUP, (WARMUP / step) ** 0.5)
        solver.step()
        if step % SAVE_INTERVAL == 0 or step == steps:
            print(f"step {step}: loss {loss.item():.3f}, gradient norm {norm:.2f}")
            generators = rng.bit_generator.state, torch.get_rng_state()
            torch.save((model.state_dict(), solver.state_dict(), *generators, step), checkpoint)
    return model
