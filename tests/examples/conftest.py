import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def run(tmp_path):
    def run_briefly(example, steps, *flags):
        picture = tmp_path / "picture.png"
        result = example.main(["--steps", str(steps), "--output", str(picture), *flags])
        with Image.open(picture) as image:
            assert np.asarray(image.convert("L")).std() > 10, "the picture is blank"
        return result

    return run_briefly
