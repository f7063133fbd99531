"""The base of the ImageNet classifiers, and of users' own variants of them."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Any

from nbla._core import Variable
from nbla.compat.models.categories import category_names
from nbla.compat.models.pretrained import PretrainedModel, bypass
from nbla.compat.models.utils import get_model_url_base_from_env
from nbla.loading.editing import EditableFunction
from nbla.loading.nnp_graph import NnpNetworkPass

_ARCHIVE = "https://zenodo.org/records/16962677/files/"


class ImageNetBase(PretrainedModel):
    """A classifier of ImageNet's 1,000 classes. Its input is RGB from 0 to 255."""

    _FOLDER = "imagenet"

    # The names within the file, as most families have them.
    _network = "Training"
    _input = "InputX"
    _pooling: str | None = "AveragePooling"
    _pooling_is_a_type = False
    _side = 224

    def _address(self, rel_url: str) -> str:
        if get_model_url_base_from_env():
            return super()._address(rel_url)
        return _ARCHIVE + posixpath.basename(rel_url)

    def _load(self, name: str, cached_as: str | None = None) -> None:
        self._load_nnp(f"{cached_as or name}.nnp", f"{name}/{name}.nnp")

    def _input_shape(self) -> tuple[int, ...]:
        return (3, self._side, self._side)

    @property
    def category_names(self) -> list[str]:
        """The name of each class."""
        return category_names("imagenet")

    def configure_global_average_pooling(
        self,
        callback: NnpNetworkPass,
        force_global_pooling: bool,
        check_global_pooling: bool,
        name: str,
        by_type: bool = False,
    ) -> None:
        """Make ``callback`` widen the pooling ``name`` to its whole input, or check that it covers it."""
        if force_global_pooling:
            callback.force_average_pooling_global(name, by_type)
        elif check_global_pooling:
            callback.check_average_pooling_global(name, by_type)

    def __call__(
        self,
        input_var: Variable | None = None,
        use_from: None = None,
        use_up_to: str = "classifier",
        training: bool = False,
        force_global_pooling: bool = False,
        check_global_pooling: bool = True,
        returns_net: bool = False,
        verbose: int = 0,
    ) -> Any:
        """Build the network, and return its output.

        Args:
            input_var: A batch of images; by default, a new variable for one of `input_shape`.
            use_up_to: Where to end: ``"classifier"``, ``"pool"``, or an earlier layer that the family names.
            training: Use dropout and batch statistics, and make the parameters trainable.
            force_global_pooling: Make the last pooling cover its input, for images of another size.
            check_global_pooling: Otherwise, raise if it does not.
            returns_net: Return the `NnpNetwork`, which has every variable by name.
        """
        pooling = (force_global_pooling, check_global_pooling)
        return self._classify(input_var, use_from, use_up_to, training, pooling, returns_net, verbose)

    def _classify(
        self,
        input_var: Variable | None,
        use_from: None,
        use_up_to: str,
        training: bool,
        pooling: tuple[bool, bool],
        returns_net: bool,
        verbose: int,
        further_outputs: Sequence[str] = (),
    ) -> Any:
        x, changes = self._start(input_var, use_from, training, verbose)

        @changes.on_function_pass_by_type("ImageAugmentation")
        def leave_out(augmentation: EditableFunction, *_: Any) -> None:
            if augmentation.outputs[0].name != self._input:  # Otherwise the network starts behind it.
                bypass(augmentation)

        changes.set_variable(self._input, x)
        if self._pooling is not None:
            self.configure_global_average_pooling(changes, *pooling, self._pooling, self._pooling_is_a_type)
        self.use_up_to(use_up_to, changes)
        changes.use_up_to(*further_outputs)
        return self._build(self._network, x, changes, returns_net)


class WithAuxiliaryTowers(ImageNetBase):
    """A family that may have further classifiers on earlier layers, which help in training."""

    _towers: Sequence[str] = ()

    def __call__(
        self,
        input_var: Variable | None = None,
        use_from: None = None,
        use_up_to: str = "classifier",
        training: bool = False,
        force_global_pooling: bool = False,
        check_global_pooling: bool = True,
        returns_net: bool = False,
        verbose: int = 0,
        with_aux_tower: bool = False,
    ) -> Any:
        """As `ImageNetBase.__call__`. ``with_aux_tower`` gives a list, with the towers' outputs too."""
        towers = self._towers if with_aux_tower else ()
        if towers and not training:
            raise ValueError("with_aux_tower needs training=True")
        pooling = (force_global_pooling, check_global_pooling)
        return self._classify(input_var, use_from, use_up_to, training, pooling, returns_net, verbose, towers)
