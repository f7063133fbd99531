import json

import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import generate_text
from decoders import WORDS, decoder_inputs, tiny_decoder


@pytest.fixture
def folder(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    onnx.save(tiny_decoder(), tmp_path / "model.onnx")
    return tmp_path


def likeliest_without_a_cache(tokens, count):
    session = onnxruntime.InferenceSession(tiny_decoder().SerializeToString())
    for _ in range(count):
        tokens = [*tokens, int(session.run(["logits"], decoder_inputs([tokens]))[0][0, -1].argmax())]
    return tokens


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def test_the_cache_gives_the_text_of_whole_runs(folder, capsys):
    wanted = likeliest_without_a_cache([3, 1, 4], 12)
    assert len(set(wanted[3:])) > 2
    assert generate_text.main([str(folder), "w3 w1 w4", "--tokens=12", "--temperature=0"]) == words(wanted)
    assert capsys.readouterr().out == words(wanted) + "\n"


def test_the_end_token_stops_it(folder):
    wanted = likeliest_without_a_cache([3, 1, 4], 12)
    (folder / "config.json").write_text(json.dumps({"eos_token_id": wanted[-1]}))
    text = generate_text.main([str(folder), "w3 w1 w4", "--temperature=0"])
    assert text == words(wanted[: wanted.index(wanted[-1], 3)])


def test_draws_follow_the_seed(folder):
    texts = [
        generate_text.main([str(folder), "w3", "--tokens=8", "--temperature=9", f"--seed={n}"])
        for n in (1, 1, 2)
    ]
    assert texts[0] == texts[1] != texts[2]


def test_a_missing_model_is_named(folder):
    with pytest.raises(SystemExit, match=r"has no other\.onnx"):
        generate_text.main([str(folder), "w3", "--file=other.onnx"])
