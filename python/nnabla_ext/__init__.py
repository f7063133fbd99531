"""The name under which nnabla programs import devices: ``nnabla_ext.X`` is the module ``nbla.ext.X``."""

from nbla._alias import alias_package

alias_package(__name__, "nbla.ext")
