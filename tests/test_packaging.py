"""The package finds its grammar wherever it is installed."""

import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

PROGRAM = """
import sys, kerndsl as kd
print(kd.__file__, kd.compile("RBF(1)", [1, 1, 1, 1], noise=0.1).logdet())
assert not {"sympy", "sklearn", "pandas", "matplotlib"} & set(sys.modules), "a heavy import came early"
"""


def test_a_built_wheel_runs_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parent.parent)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    output = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=site, capture_output=True, text=True, check=True
    )
    location, logdet = output.stdout.rsplit(maxsplit=1)
    assert Path(location).is_relative_to(site.resolve()) and round(float(logdet), 6) == -5.496768
