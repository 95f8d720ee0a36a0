"""`reppoints test`, under the name that mmdet's users know."""

import sys

from reppoints_plugin.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
