"""The name under which nnabla programs import devices: ``nnabla_ext.X`` is ``nbla.devices.X``."""

from nbla.compat.importer import publish

publish(__name__)
