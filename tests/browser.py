"""Open a page in Chromium, with a probe of our own at its end."""

import os
import shutil
import subprocess

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync"
)


def chromium(path, *options):
    """What the browser prints."""
    flags = _FLAGS.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"user-data-dir={path.parent / 'profile'}", *options]
    command = ["chromium", *(f"--{flag}" for flag in flags), path.as_uri()]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout


def add_script(path, script):
    page = path.read_text("utf-8")
    path.write_text(page.replace("</body>", f"<script>{script}</script></body>"), "utf-8")
