"""Programs subclass nnabla's extension types in ways that a plain Python class refuses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self


class TakesArgumentsInNew:
    """A subclass's ``__new__`` may pass its arguments on, as in ``super().__new__(cls, inner)``."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        return super().__new__(cls)
