"""A Windows Python under Wine, with the package as its wheel has it."""

import os
import subprocess

from conftest import ROOT, command_for, missing

PYTHON = ROOT / ".deps/python-windows-3.12/python.exe"
WHEELS = ROOT / ".deps/windows-wheels"


def install_package(keel):
    """Returns the site-packages that it is then in."""
    if not PYTHON.exists():
        missing("needs a Python for Windows, which `make test` fetches with micromamba")
    site = keel.folder / "site-packages"
    words = "--install", keel.binary.parents[1], "--component", "python", "--prefix", site
    subprocess.run(["cmake", *words], check=True, stdout=subprocess.PIPE)
    return site


def run_python(site, *words):
    """What it prints, if it succeeds."""
    settings = {"PYTHONPATH": f"Z:{site};Z:{WHEELS}", "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(
        [*command_for(PYTHON), "-B", *words],
        cwd=site.parent,
        env=os.environ | settings,
        input="",
        capture_output=True,
        encoding="utf-8",
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
