"""The same as `ce4l run`."""

import sys

from ce4l_avalanche.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
