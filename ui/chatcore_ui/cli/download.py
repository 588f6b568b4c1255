"""For `make setup`: downloads the model that `chatcore serve` would load."""

import os
import sys

from chatcore.errors import ChatcoreError
from chatcore.model import files
from chatcore.settings import DEFAULT_MODEL

if __name__ == "__main__":
    name = os.environ.get("CHATCORE_MODEL") or DEFAULT_MODEL
    try:
        files.fetch_weights(name, files.locate(name))
    except ChatcoreError as error:
        sys.exit(f"Error: {error}")
