"""``nbla create_object_detection_dataset`` as a function."""

from typing import Any

from nbla.compat.utils.cli._command import run_command


def create_object_detection_dataset_command(args: Any) -> bool:
    """Run the command. The attributes of ``args`` are its options, by their long names."""
    return run_command("create_object_detection_dataset", args)
