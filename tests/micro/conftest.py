import pytest


@pytest.fixture(autouse=True, scope="module")
def no_preloaded_sanitizer():
    """The C programs bring their compiler's sanitizers, which cannot share a process with another's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LD_PRELOAD", raising=False)
        yield
