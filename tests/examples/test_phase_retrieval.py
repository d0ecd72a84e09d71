import runpy
from pathlib import Path


def test_the_example_recovers_the_image(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "phase_retrieval.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 0.02
