"""The command line. Programs run this file as a script, by its ``__file__``."""

import sys

import nbla.cli


def main() -> None:
    """Run the command in ``sys.argv``, and exit if it fails."""
    if status := nbla.cli.main():
        sys.exit(status)


if __name__ == "__main__":
    main()
