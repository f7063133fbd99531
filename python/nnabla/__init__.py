"""The name under which nnabla programs import nbla: ``nnabla.X`` is the module ``nbla.X``."""

from nbla._alias import alias_package

alias_package(__name__, "nbla")
