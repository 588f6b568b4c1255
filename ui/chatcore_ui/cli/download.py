"""For `make setup`: downloads the model that `chatcore serve` would load."""

import os
import sys
from pathlib import Path

from chatcore.errors import ChatcoreError
from chatcore.model import files
from chatcore.settings import Settings
from chatcore_ui.cli.options import DEFAULT_DATA_DIR
from chatcore_ui.cli.startup import with_model

if __name__ == "__main__":
    data_dir = Path(os.environ.get("CHATCORE_DATA_DIR") or DEFAULT_DATA_DIR).expanduser()
    try:
        name = str(with_model(Settings(data_dir, os.environ.get("CHATCORE_MODEL"))).model)
        folder = files.locate(name)
        if not files.has_weights(folder):
            from chatcore.model.config import read_config  # Slow to import

            read_config(folder)  # So that a refusal comes before the long download
            files.fetch_weights(name, folder)
    except ChatcoreError as error:
        sys.exit(f"Error: {error}")
