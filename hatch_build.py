"""Compiles the runtime and the common kernels into a wheel.

NUMBAGRAD_LEVELS names the CPU levels to compile for: "all" that this machine runs, "none", or some with commas between
them. The default is this machine's highest.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    folder = None

    def initialize(self, version, build_data):
        levels = self.levels() if version == "standard" else []  # an editable install's source is going to change
        if not levels:
            return
        self.folder = tempfile.TemporaryDirectory()
        for level in levels:
            settings = {"NUMBAGRAD_CPU": level, "NUMBAGRAD_CACHE_DIR": self.folder.name, "NUMBAGRAD_SHIPPING": "1"}
            command = [sys.executable, "-c", "from numbagrad.tools.cli import main; main(['cache', 'warm'])"]
            subprocess.run(command, cwd=self.root, env=os.environ | settings, check=True)
        build_data["force_include"][self.folder.name] = "numbagrad/runtime/jit/shipped"
        build_data["tag"] = "cp{}{}-none-any".format(*sys.version_info)  # the runtime is for this Python alone

    def levels(self):
        possible = runpy.run_path(Path(self.root, "numbagrad/runtime/host.py"))["LEVELS"]
        asked = os.environ.get("NUMBAGRAD_LEVELS", possible[-1])
        return {"all": possible, "none": []}.get(asked, asked.split(","))

    def finalize(self, version, build_data, artifact_path):
        if self.folder:
            self.folder.cleanup()
