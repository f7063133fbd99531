import csv

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import finetune
from shortcuts import noise

ENCODER = """<ir_version: 8, opset_import: ["": 17]>
encoder (int64[batch, steps] input_ids, int64[batch, steps] attention_mask)
    => (float[batch, steps, 4] states) {
    words = Gather(table, input_ids)
    axes = Constant<value_ints = [2]>()
    present = Cast<to = 1>(attention_mask)
    mask = Unsqueeze(present, axes)
    mixed = MatMul(words, weight)
    states = Mul(mixed, mask)
}"""


@pytest.fixture
def arguments(tmp_path):
    """One word in each text tells its label, but the untrained encoder drowns it among the others."""
    words = ["[PAD]", *(f"w{index}" for index in range(30))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model = onnx.parser.parse_model(ENCODER)
    for name, values in {"table": noise(len(words), 4), "weight": noise(4, 4, seed=1)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "model.onnx")
    rng = np.random.RandomState(0)
    rows = [(" ".join([words[1 + i % 9], *rng.choice(words[10:], 6)]), i % 3) for i in range(400)]
    with (tmp_path / "rows.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    files = {"model": "model.onnx", "tokenizer": "tokenizer.json", "data": "rows.csv", "output": "topics"}
    return [f"--{flag}={tmp_path / name}" for flag, name in files.items()]


def test_fine_tuning_helps_and_the_executable_keeps_the_gain(arguments):
    result = finetune.main([*arguments, "--epochs=8", "--learning-rate=0.05"])
    assert result.before < 0.7
    assert result.executable == result.after > 0.95


def test_rows_without_a_label_are_refused(arguments, tmp_path):
    (tmp_path / "rows.csv").write_text("only text\n" * 50)
    with pytest.raises(SystemExit, match="each of a text and a label"):
        finetune.main(arguments)


def test_every_topic_of_the_standard_library_has_docstrings():
    _, counts = np.unique(list(finetune.docstrings(np.random.RandomState(0)).values()), return_counts=True)
    assert len(counts) == len(finetune.TOPICS)
    assert counts.min() > 100
