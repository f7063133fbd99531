"""nnabla 1.39 crashes on some calls, so those that are put to it run in a child."""

import os
import pickle
import tempfile


def unless_it_crashes(function, *arguments):
    """The function's result, or None."""
    with tempfile.TemporaryFile() as file:
        if os.fork() == 0:
            try:
                pickle.dump(function(*arguments), file)
                file.flush()
                os._exit(0)
            finally:
                os._exit(1)
        _, status = os.wait()
        file.seek(0)
        return None if status else pickle.load(file)
