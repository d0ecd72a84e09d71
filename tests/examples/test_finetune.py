import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_it_learns():
    example = Path(__file__).parents[2] / "examples" / "finetune.py"
    assert "unseen words: 100%" in subprocess.check_output([sys.executable, "-m", "numbagrad", example], text=True)
