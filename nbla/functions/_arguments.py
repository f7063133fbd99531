from nbla.graph.types import Tensor


def require_tensors(function: str, **inputs: object) -> None:
    """For a function that looks at its inputs before an op does."""
    for name, x in inputs.items():
        if not isinstance(x, Tensor):
            raise TypeError(f"{function}: {name} must be a Variable or an NdArray, got {type(x).__name__}")
