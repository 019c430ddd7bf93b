import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_digits

from lcrc_dist import InputError, load_model
from sweeps.cli import main
from tests.support.image_files import save_color_classes
from tests.support.local_cluster import LocalCluster
from tests.support.research_data import require_data_file
from tests.support.sweep_helpers import run_inline
from tests.vision.test_embedder import save_tiny_model
from tracking.mlflow_export.model import build_model_files

pytestmark = pytest.mark.vision

EMBEDDING = {"kind": "embedding", "model": "timm/resnet18.a1_in1k"}


def make_sweep(**tables):
    return {
        "name": "photos",
        "data": {"path": "photos"},
        "splits": {"count": 2},
        "preprocess": EMBEDDING,
        "model": {"kind": "crc"},
        "search": {"trials": 4},
        "tracking": {"mlflow": False},
    } | tables


def run_command(*arguments, **environment):
    command = [Path(sys.executable).with_name("lcrc"), *arguments]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=600
    )
    assert result.returncode == 0, result.stderr
    return result


def compute_predict_accuracy(sweep, directory):
    result = CliRunner().invoke(main, ["predict", str(sweep), str(directory), "--format", "json"])
    assert result.exit_code == 0, result.output
    predictions = json.loads(result.stdout)["predictions"]
    return np.mean([row["source"].partition("/")[0] == row["label"] for row in predictions])


def test_each_image_is_embedded_once_and_the_model_takes_files(embedded_counts, monkeypatch):
    save_color_classes("photos", side=120)
    features = [{"kind": "none"}, {"kind": "eigenfaces", "dim": 3}]
    result = run_inline(make_sweep(features=features), "first")
    assert result.studies["test_score"].tolist() == [1, 1]
    assert sum(embedded_counts) == 24

    run_inline(make_sweep(model={"kind": "lcrc"}), "second")
    assert sum(embedded_counts) == 24

    monkeypatch.setenv("LCRC_CACHE", "empty")
    assert compute_predict_accuracy("first/photos", "photos/test") == 1
    model, path = result.model(), Path("photos/test/red/0.png")
    assert model.predict([path, Image.new("RGB", (70, 300), "green")]).tolist() == ["red", "green"]
    assert model.predict_proba([path.read_bytes()]).argmax() == 1
    with pytest.raises(InputError, match="sequence of images"):
        model.predict(str(path))


def test_embeddings_and_pixels_are_compared_in_one_sweep():
    save_color_classes("photos", side=120)
    data = {"path": "photos", "image_shape": [4, 4]}
    run_inline(make_sweep(data=data, preprocess=[EMBEDDING, {"kind": "none"}]), "out")
    layouts = {path.parts[-3]: load_model(path).layout_ for path in Path("out").rglob("model.npz")}
    assert {name: layout["takes_image_files"] for name, layout in layouts.items()} == {
        "crc-embedding": True,
        "crc": False,
    }
    # The pixels are grayscale, where the classes are equal, but the embedding reads the original files.
    assert compute_predict_accuracy(next(Path("out").rglob("crc-embedding/*/model.npz")), "photos/test") == 1


def test_pixel_arrays_are_embedded():
    X, y = load_digits(n_class=2, return_X_y=True)
    data = {"x": X[:40], "y": y[:40], "image_shape": [8, 8], "test_fraction": 0.25}
    result = run_inline(make_sweep(data=data, preprocess=EMBEDDING | {"max_value": 16}), "out")
    assert result.model().score(X[40:60], y[40:60]) >= 0.9


def test_the_mlflow_model_takes_file_contents_but_not_paths():
    import mlflow.pyfunc

    save_color_classes("photos", side=120)
    run_inline(make_sweep(), "out")
    for name, content in build_model_files(next(Path("out").rglob("model.npz"))).items():
        Path("model", name).parent.mkdir(parents=True, exist_ok=True)
        Path("model", name).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    assert "transformers==" in Path("model/requirements.txt").read_text()

    model, paths = mlflow.pyfunc.load_model("model"), ["photos/test/red/0.png", "photos/test/green/0.png"]
    contents = [Path(path).read_bytes() for path in paths]
    encoded = [base64.b64encode(content).decode() for content in contents]
    for samples in (contents, np.array(encoded), {"image": encoded}):
        assert model.predict(samples).tolist() == ["red", "green"]
    with pytest.raises(ValueError, match="base64"):
        model.predict(paths)


def test_a_cluster_embeds_on_its_nodes():
    save_color_classes("photos", side=120)
    Path("sweep.toml").write_text(run_command("init", "photos").stdout)
    settings = ["--set", f"preprocess.model={EMBEDDING['model']}", "--set", "search.trials=3"]
    with LocalCluster() as cluster:
        cluster.add_node(1)
        environment = cluster.credentials | {"RAY_ADDRESS": cluster.address, "PYTHONPROFILEIMPORTTIME": "1"}
        imports = run_command("run", "sweep.toml", *settings, "--set", "tracking.mlflow=false", **environment)
    assert " sklearn\n" in imports.stderr
    assert " torch\n" not in imports.stderr
    assert compute_predict_accuracy("photos", "photos/test") == 1


def test_flowers_reach_97_percent_and_predict_reproduces_it():
    flowers = require_data_file("images/flowers")
    Path("sweep.toml").write_text(run_command("init", flowers).stdout)
    run = run_command("run", "sweep.toml", "--format", "json")
    assert "leaked" not in run.stderr
    best = max(json.loads(run.stdout)["studies"], key=lambda study: study["validation_score"])
    assert best["test_score"] >= 0.97
    Path("cache").rename("unused")
    assert compute_predict_accuracy("flowers", flowers / "test") == pytest.approx(best["test_score"])


def test_replacing_a_local_model_invalidates_its_studies():
    save_color_classes("photos", side=40)
    save_tiny_model(seed=0)
    sweep = make_sweep(preprocess={"kind": "embedding", "model": "model"})
    run_inline(sweep, "runs")
    assert run_inline(sweep, "runs").storage.manifest.revision == 0
    save_tiny_model(seed=1)
    with pytest.raises(InputError, match=r"the embedding model model has changed.*--restart"):
        run_inline(sweep, "runs")
