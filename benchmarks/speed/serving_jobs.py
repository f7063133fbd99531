"""Pretrained models as people serve them: streams of real requests, whose sizes keep changing."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from pretrained_models import Inputs, image_classifier, write_onnx

Random = np.random.RandomState

PROMPT_TOKENS, GENERATED_TOKENS = 24, 64
IMAGE_SIDE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@dataclass(frozen=True)
class Job:
    write: Callable[[Path], None]  # the ONNX file
    requests: Callable[[Random, int], list[Inputs]]
    count: int  # of timed requests


def sentences(rng: Random, count: int) -> list[str]:
    """From the help texts that come with Python."""
    prose = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"[A-Z][a-z][A-Za-z ,;'()-]{25,300}\.", prose)))
    return [found[index] for index in rng.permutation(len(found))[:count]]


def tokenizer(repository: str) -> Any:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(repository)


def texts(batch: int, rng: Random, count: int) -> list[Inputs]:
    lines, encode = sentences(rng, count * batch), tokenizer("sentence-transformers/all-MiniLM-L6-v2")
    options = {"padding": True, "return_tensors": "np", "return_token_type_ids": True}
    return [dict(encode(lines[at : at + batch], **options)) for at in range(0, len(lines), batch)]


def photos(rng: Random, count: int) -> list[Inputs]:
    """Random crops of four photographs."""
    from PIL import Image
    from skimage import data

    sources, requests = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()], []
    for index in range(count):
        photo = sources[index % len(sources)]
        side = int(min(photo.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.randint(0, size - side + 1) for size in photo.shape[:2])
        crop = Image.fromarray(photo[top : top + side, left : left + side]).resize((IMAGE_SIDE, IMAGE_SIDE))
        pixels = (np.asarray(crop) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
        requests.append({"x": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return requests


def passages(repository: str, rng: Random, count: int) -> list[Inputs]:
    """Each is a prompt, and the tokens that the decoder then gets one at a time."""
    encode = tokenizer(repository)
    encoded = [encode(" ".join(sentences(rng, 12)), return_tensors="np") for _ in range(count)]
    return [{"input_ids": text["input_ids"][:, : PROMPT_TOKENS + GENERATED_TOKENS]} for text in encoded]


def utterances(rng: Random, count: int) -> list[Inputs]:
    """Letters stand in for phonemes, and the noise is off so that engines can be compared."""
    from huggingface_hub import hf_hub_download

    settings = Path(hf_hub_download(VOICE[0], VOICE[1] + ".json")).read_text(encoding="utf-8")
    codes = json.loads(settings)["phoneme_id_map"]
    pause, start, end = 0, 1, 2
    requests = []
    for line in sentences(rng, count):
        letters = [letter for letter in line.lower()[: rng.randint(15, 60)] if letter in codes]
        ids = [start, *(code for letter in letters for code in (*codes[letter], pause)), end]
        scales = np.array([0, 1, 0], np.float32)  # the noise, the speed, and the noise of durations
        requests.append({"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales})
    return requests


def published(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, file), path)


def classifier(repository: str, path: Path) -> None:
    example = {"x": np.zeros((1, 3, IMAGE_SIDE, IMAGE_SIDE), np.float32)}
    write_onnx(path, *image_classifier(repository), example, dynamo=False, opset_version=17)


def decoder(repository: str, path: Path) -> None:
    """It takes `input_ids` and `past.N`, and gives the last token's scores and then each `past.N` grown."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(repository, attn_implementation="eager").float()

    def keys_and_values(cache: Any) -> list[Any]:
        return [x for layer in cache.layers for x in (layer.keys, layer.values)]

    def forward(ids: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        seen = torch.arange(past[0].shape[2] + ids.shape[1])
        positions = seen[past[0].shape[2] :]
        mask = torch.where(seen[None] <= positions[:, None], 0.0, -1e9)[None, None]
        result = model(
            ids, attention_mask=mask, position_ids=positions[None], past_key_values=cache, logits_to_keep=1
        )
        return result.logits, *keys_and_values(cache)

    with torch.no_grad():
        cache = model(torch.arange(5)[None]).past_key_values
    past = {f"past.{n}": x.numpy() for n, x in enumerate(keys_and_values(cache))}
    axes = {"input_ids": {1: "new"}} | {name: {2: "past"} for name in past}
    example = {"input_ids": np.arange(3)[None]} | past
    write_onnx(path, model, forward, example, dynamo=False, dynamic_axes=axes, opset_version=17)


def decoding(repository: str, count: int) -> Job:
    return Job(partial(decoder, repository), partial(passages, repository), count)


minilm = partial(published, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

JOBS = {
    "sentences": Job(minilm, partial(texts, 1), 200),
    "sentence-batches": Job(minilm, partial(texts, 16), 12),
    "resnet50-photos": Job(partial(classifier, "microsoft/resnet-50"), photos, 32),
    "vit-photos": Job(partial(classifier, "google/vit-base-patch16-224"), photos, 8),
    "gpt2-decoding": decoding("distilbert/distilgpt2", 2),
    "smollm2-decoding": decoding("HuggingFaceTB/SmolLM2-135M-Instruct", 1),
    "speech": Job(partial(published, *VOICE), utterances, 8),
}
