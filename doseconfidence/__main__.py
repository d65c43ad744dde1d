"""`python -m doseconfidence`, for interpreters without the command on their path."""

import sys

from doseconfidence.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
