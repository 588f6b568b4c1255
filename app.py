"""`python app.py` is `chatcore serve`."""

import sys

from chatcore_ui.cli.main import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
