"""Generate text with a pretrained decoder from ONNX, one token at a time, with a KV cache.

    pip install ".[onnx]" huggingface_hub tokenizers
    python examples/generate_text.py FOLDER "Once upon a time"
    python examples/generate_text.py OWNER/NAME "Once upon a time" --file onnx/model.onnx

The source is a folder, or a repository on the Hugging Face hub, that holds the model and its tokenizer.json.
Optimum writes such a folder:

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M --task text-generation-with-past FOLDER
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import nbla.onnx

Array = NDArray[Any]


def folder_of(source: str, model_file: str) -> Path:
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    # A large model keeps its weights beside it, as in model.onnx_data.
    return Path(
        snapshot_download(source, allow_patterns=[f"{model_file}*", "tokenizer.json", "*config.json"])
    )


def end_tokens(folder: Path) -> set[int]:
    for file in (folder / "generation_config.json", folder / "config.json"):
        if file.exists() and (ends := json.loads(file.read_text("utf-8")).get("eos_token_id")) is not None:
            return set(ends) if isinstance(ends, list) else {ends}
    return set()


def empty_cache(model: nbla.onnx.Model) -> dict[str, Array]:
    """Each input ``past...`` has the shape (batch, heads, length, features)."""
    cache = {}
    for name, (dtype, shape) in model.inputs.items():
        if not name.startswith("past"):
            continue
        if shape is None or len(shape) != 4 or not (isinstance(shape[1], int) and isinstance(shape[3], int)):
            sys.exit(f"the input {name} must have the shape (batch, heads, length, features), got {shape}")
        cache[name] = np.zeros((1, shape[1], 0, shape[3]), dtype)
    if not cache or len(cache) != sum(name.startswith("present") for name in model.outputs):
        sys.exit("the model must have a KV cache: inputs past..., and an output present... for each")
    return cache


def choose(logits: Array, temperature: float, rng: np.random.Generator) -> int:
    """Adding Gumbel noise and taking the largest is a draw from the softmax."""
    return int(np.argmax(logits + temperature * rng.gumbel(size=len(logits)) if temperature else logits))


def generate(
    model: nbla.onnx.Model, prompt: list[int], temperature: float, rng: np.random.Generator
) -> Iterator[int]:
    """The first run takes the whole prompt, and each later one the token that was chosen last."""
    cache, tokens, length = empty_cache(model), prompt, len(prompt)
    while True:
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - len(tokens), length)[None],
            "use_cache_branch": np.array([length > len(tokens)]),
        }
        outputs = model.run({name: x for name, x in inputs.items() if name in model.inputs} | cache)
        # Arrays that are handed back as they came grow in place.
        presents = [y for name, y in outputs.items() if name.startswith("present")]
        cache = dict(zip(cache, presents, strict=True))
        logits = next(iter(outputs.values()))
        tokens, length = [choose(logits[0, -1], temperature, rng)], length + 1
        yield tokens[0]


def main(arguments: list[str] | None = None) -> str:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", help="a folder, or a repository on the Hugging Face hub")
    parser.add_argument("prompt")
    parser.add_argument("--file", default="model.onnx", help="the model, within the source")
    parser.add_argument("--tokens", type=int, default=100, help="how many to generate, at most")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=313)
    options = parser.parse_args(arguments)

    folder = folder_of(options.source, options.file)
    for name in (options.file, "tokenizer.json"):
        if not (folder / name).exists():
            sys.exit(f"{options.source} has no {name}")
    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # Since version 1.
        tokenizer = tokenizer.compile()
    tokens = tokenizer.encode(options.prompt).ids
    if not tokens:
        sys.exit("the prompt must have at least one token")
    model, ends = nbla.onnx.load(folder / options.file), end_tokens(folder)

    stream = generate(model, tokens.copy(), options.temperature, np.random.default_rng(options.seed))
    shown, times = "", []
    for token in itertools.islice(
        itertools.takewhile(lambda token: token not in ends, stream), options.tokens
    ):
        times.append(time.perf_counter())
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip(
            "\N{REPLACEMENT CHARACTER}"
        )  # A token may end inside a letter.
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    if len(times) > 1:
        print(f"{1 / np.median(np.diff(times)):.1f} tokens a second", file=sys.stderr)
    return tokenizer.decode(tokens)


if __name__ == "__main__":
    main()
