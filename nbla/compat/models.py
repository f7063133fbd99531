"""nnabla's pretrained models, which nbla does not provide."""

raise ImportError(
    "nnabla.models is not provided by nbla, because its models are downloaded from Sony's servers. "
    "A model that you have as an .nnp file opens with nnabla.utils.nnp_graph.NnpLoader.",
    name="nnabla.models",
)
