"""A program that was written against a release keeps working. So entries of api.json are only ever added."""

import json

import pytest

from public_api import SNAPSHOT, current, still_fits


def test_everything_that_was_released_is_still_there():
    released, now = json.loads(SNAPSHOT.read_text("utf-8")), current()
    assert not released.keys() - now.keys()
    assert not {name: (old, now[name]) for name, old in released.items() if not still_fits(old, now[name])}
    assert not now.keys() - released.keys(), "run tests/released/public_api.py to record what is new"


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        (["x", "axis=1", "*=fast=False"], True),
        (["x=None", "axis=1", "fast=False", "more=0", "**rest"], True),
        (["y", "axis=1", "*=fast=False"], False),
        (["x", "axis=0", "*=fast=False"], False),
        (["x", "axis", "*=fast=False"], False),
        (["x", "more=0", "axis=1", "*=fast=False"], False),
        (["x", "*=axis=1", "*=fast=False"], False),
        (["x", "axis=1", "*=fast=False", "*=needed"], False),
        (["x", "axis=1"], False),
    ],
)
def test_what_counts_as_a_break(new, fits):
    assert still_fits(["x", "axis=1", "*=fast=False"], new) == fits
