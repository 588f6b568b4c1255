"""For `make setup`: downloads the model that `chatcore serve` would load."""

import os
import sys

from chatcore.errors import ChatcoreError
from chatcore.model import files
from chatcore.settings import DEFAULT_MODEL

if __name__ == "__main__":
    name = os.environ.get("CHATCORE_MODEL") or DEFAULT_MODEL
    try:
        folder = files.locate(name)
        if not files.has_weights(folder):
            from chatcore.model.config import read_config  # Slow to import

            read_config(folder)  # So that a refusal comes before the long download
            files.fetch_weights(name, folder)
    except ChatcoreError as error:
        sys.exit(f"Error: {error}")
