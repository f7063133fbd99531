"""The name under which nnabla programs import nbla: ``nnabla.X`` is the module ``nbla.X``."""

from nbla.compat.importer import publish

publish(__name__)
