"""``python -m nbla``: the command line."""

import sys

from nbla.cli import main

if __name__ == "__main__":
    sys.exit(main())
