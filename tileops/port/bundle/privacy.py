"""Text that a user may send to others, without what tells of their machine."""

from __future__ import annotations

import os
import platform
import re
import tempfile

_FOLDERS = re.compile(r"(?<![\w.>)\]])/(?:[^\s/:;,'\"]+/)+")
# A shorter value, such as `1` or `npu`, gives nothing away and is in every other word.
_LEAST_TELLING = 6


def scrubbed(text: str) -> str:
    """Without folders, the host's or the user's name, or any variable of the environment."""
    for name, value in os.environ.items():
        text = text.replace(f"{name}={value}", "<hidden>")
    # These may have spaces in them, which the pattern for any other folder stops at.
    folders = {os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir()} - {"/"}
    values = {value for value in os.environ.values() if len(value) >= _LEAST_TELLING}
    # Ours say which device and mode ran, and the second is in every line of a test's.
    values -= {"lowered", "Developer", "Expert", os.environ.get("PYTEST_CURRENT_TEST")}
    for secret in sorted(folders | values, key=len, reverse=True):
        text = text.replace(secret, "/hidden/folder" if secret.startswith("/") else "<hidden>")
    text = _FOLDERS.sub(".../", text)
    for name in filter(None, (platform.node(), os.path.basename(os.path.expanduser("~")))):
        text = re.sub(rf"\b{re.escape(name)}\b", "<hidden>", text)
    return text
