"""Other people's pretrained models, and how to get each as an ONNX file. Weights come from huggingface.co."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

EXPORTERS = ("script", "dynamo")  # PyTorch's two

Inputs = dict[str, np.ndarray]


def images(shape: tuple[int, ...]) -> Inputs:
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def tokens(shape: tuple[int, ...]) -> Inputs:
    """The last of several sentences is padded."""
    mask = np.ones(shape, np.int64)
    mask[1:][-1:, shape[1] // 2 :] = 0
    return {"input_ids": np.random.default_rng(0).integers(1000, 20000, shape), "attention_mask": mask}


def typed_tokens(shape: tuple[int, ...]) -> Inputs:
    return tokens(shape) | {"token_type_ids": np.zeros(shape, np.int64)}


def resnet(name: str) -> tuple[Any, Callable[..., Any]]:
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    return model, model


def image_classifier(name: str) -> tuple[Any, Callable[..., Any]]:
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return model, lambda x: model(x).logits


def gpt(name: str) -> tuple[Any, Callable[..., Any]]:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return model, lambda ids, mask: model(ids, attention_mask=mask, use_cache=False).logits


def whisper_encoder(name: str) -> tuple[Any, Callable[..., Any]]:
    import transformers

    model = transformers.AutoModel.from_pretrained(name).encoder
    return model, lambda x: model(x).last_hidden_state


@dataclass(frozen=True)
class Pretrained:
    repository: str
    load: Callable[[str], tuple[Any, Callable[..., Any]]] | None  # None if it is published as ONNX
    inputs: Callable[[tuple[int, ...]], Inputs]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # the axes on which they differ are exported as symbolic

    @property
    def sources(self) -> tuple[str, ...]:
        return EXPORTERS if self.load else ("published",)


PRETRAINED = {
    "minilm": Pretrained("Xenova/all-MiniLM-L6-v2", None, typed_tokens, ((1, 128), (8, 45))),
    "timm-resnet50": Pretrained(
        "timm/resnet50.a1_in1k", resnet, images, ((1, 3, 224, 224), (3, 3, 160, 192))
    ),
    "vit": Pretrained(
        "google/vit-base-patch16-224", image_classifier, images, ((1, 3, 224, 224), (2, 3, 224, 224))
    ),
    "distilgpt2": Pretrained("distilbert/distilgpt2", gpt, tokens, ((1, 128), (3, 21))),
    "whisper": Pretrained("openai/whisper-tiny", whisper_encoder, images, ((1, 80, 3000), (2, 80, 3000))),
}


def write_onnx(path: Path, module: Any, forward: Callable[..., Any], example: Inputs, **options: Any) -> None:
    """Exports `forward`, which uses the parameters of `module`. The options are the exporter's."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *inputs: Any) -> Any:
            return forward(*inputs)

    unfinished = path.with_suffix(".part")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = tuple(map(torch.from_numpy, example.values()))
        torch.onnx.export(Wrapper().eval(), tensors, unfinished, input_names=list(example), **options)
    os.replace(unfinished, path)


def export(model: Pretrained, exporter: str, path: Path) -> None:
    assert model.load
    inputs = model.inputs(model.shapes[1])
    axes = {axis: f"axis{axis}" for axis, (a, b) in enumerate(zip(*model.shapes, strict=True)) if a != b}
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": ((axes,) * len(inputs),), "external_data": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes)}
    write_onnx(path, *model.load(model.repository), inputs, **options)


def fetch(name: str, source: str, folder: str) -> str:
    """The path of the ONNX file, which is made unless it is in the folder already."""
    model, path = PRETRAINED[name], Path(folder, f"{name}-{source}.onnx")
    if not model.load:
        import huggingface_hub

        return huggingface_hub.hf_hub_download(model.repository, "onnx/model.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export(model, source, path)
    return str(path)
