import subprocess
import sys

import numpy as np

import language_model


def test_it_learns_resumes_and_ships_a_program_that_writes(tmp_path, monkeypatch, capsys):
    small = {"WIDTH": 64, "LAYERS": 1, "BATCH": 4, "LENGTHS": (16, 24), "WARMUP": 5, "SAVE_INTERVAL": 20}
    for name, setting in small.items():
        monkeypatch.setattr(language_model, name, setting)

    def run(folder, steps):
        return language_model.main(
            ["--steps", str(steps), "--folder", str(tmp_path / folder), "--bytes", "60"]
        )

    text = run("unbroken", 40)
    expected = capsys.readouterr().out.split("step 40: ")[1].splitlines()[0]
    assert float(expected.split()[1].rstrip(",")) < 3.5  # Guessing evenly gives 4.85.
    assert text.startswith("The statement ") and len(text) == 74
    assert sum(letter.islower() or letter == " " for letter in text[14:]) > 45

    run("broken", 20)
    capsys.readouterr()
    run("broken", 40)
    assert "step 20" not in capsys.readouterr().out
    with np.load(tmp_path / "unbroken/run.npz") as first, np.load(tmp_path / "broken/run.npz") as second:
        assert all(np.array_equal(first[name], second[name]) for name in first)

    if sys.platform != "darwin":
        np.save(tmp_path / "text.npy", np.frombuffer(b"The st", np.uint8))
        command = [tmp_path / "broken/writer", "text.npy", "-o", "longer.npy"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
        longer = np.load(tmp_path / "longer.npy").tobytes()
        assert len(longer) == 7 and longer.startswith(b"The st")
