"""A module for each kind of device, which programs import as ``nnabla_ext.NAME``."""
