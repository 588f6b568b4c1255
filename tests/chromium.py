"""Finds Chromium. As a script, installs one where there is none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright


def find_chromium(playwright):
    names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
    return next((Path(path) for name in names if (path := shutil.which(name))), None)


def install_chromium():
    if subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"]).returncode == 0:
        return
    if not shutil.which("apt-get"):
        sys.exit("Could not install Chromium. Install it with your package manager.")
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    subprocess.run([*sudo, "apt-get", "update"], check=True)
    subprocess.run([*sudo, "apt-get", "install", "--yes", "chromium"], check=True)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        found = find_chromium(playwright)
    if not found:
        install_chromium()
