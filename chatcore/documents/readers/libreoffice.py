"""Converts old Word and PowerPoint files with LibreOffice, where that is installed."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from chatcore.errors import DocumentError

# Neither of these installers adds it to the PATH.
_FOLDERS = ("/Applications/LibreOffice.app/Contents/MacOS", r"C:\Program Files\LibreOffice\program")
# A file must not make it fetch linked pictures, or run macros.
_SETTINGS = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Office.Common/Security/Scripting">
<prop oor:name="BlockUntrustedRefererLinks"><value>true</value></prop>
<prop oor:name="DisableMacrosExecution"><value>true</value></prop>
</item></oor:items>"""
_PROGRAMS = {"doc": ("Word", "Writer"), "ppt": ("PowerPoint", "Impress")}


def convert(data: bytes, suffix: str) -> bytes:
    """Return a `doc` as DOCX, or a `ppt` as PPTX."""
    maker, component = _PROGRAMS[suffix]
    advice = f"save it as {suffix.upper()}X or PDF"
    if not (program := find_program()):
        raise DocumentError(
            f"it is an old {maker} file (.{suffix}), which needs LibreOffice. "
            f"Install that where Chatcore runs, or {advice}."
        )
    with tempfile.TemporaryDirectory() as name:
        # With a profile of its own, it does not hand the job to a LibreOffice that is open.
        (profile := Path(name, "profile")).joinpath("user").mkdir(parents=True)
        (profile / "user" / "registrymodifications.xcu").write_text(_SETTINGS)
        (source := Path(name, f"file.{suffix}")).write_bytes(data)
        options = [f"-env:UserInstallation={profile.as_uri()}", "--headless", "--outdir", name]
        command = [program, *options[:2], "--convert-to", f"{suffix}x", *options[2:], str(source)]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=False)
        if not (result := source.with_suffix(f".{suffix}x")).exists():
            raise DocumentError(
                f"LibreOffice could not open this old {maker} file. It is damaged or has a "
                f"password, or LibreOffice {component} is not installed. Open it, and {advice}."
            )
        return result.read_bytes()


def find_program() -> str | None:
    return shutil.which("soffice") or shutil.which("soffice", path=os.pathsep.join(_FOLDERS))
