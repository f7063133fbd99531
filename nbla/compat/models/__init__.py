"""Sony's pretrained models, as ``nnabla.models``. docs/pretrained.md is the manual."""
