"""Write the golden sweep of the current format, on synthetic data: `python -m tests.golden.make`.

Golden files represent users' files, so none is ever regenerated. A new format gets its own directory.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import sweeps
from tests.golden.models import IMAGE_SHAPE, make_samples
from tracking.output.terminal import print_results
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import FORMAT_VERSION


def make_golden_sweep():
    (X, y), (queries, labels) = make_samples(0), make_samples(1)
    return {
        "name": "golden",
        "data": {"x": X, "y": y, "test_x": queries, "test_y": labels, "image_shape": IMAGE_SHAPE},
        "splits": {"count": 2},
        "features": {"kind": "eigenfaces", "dim": [3, 100]},
        "model": [{"kind": "crc"}, {"kind": "lcrc"}],
        "search": {"trials": 2},
    }


def main():
    directory = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as output_directory:
        result = sweeps.run(make_golden_sweep(), output_directory, executor="inline")
        shutil.copytree(
            result.folder, directory / "sweep", ignore=shutil.ignore_patterns("*.lock", "mlflow*")
        )
    with (directory / "results.json").open("w") as file, contextlib.redirect_stdout(file):
        print_results(SweepStorage(directory / "sweep"), "json")


if __name__ == "__main__":
    main()
