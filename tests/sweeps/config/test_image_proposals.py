import tomllib
from pathlib import Path

import pytest

from lcrc_dist import InputError
from lcrc_dist.features import embedding_models
from sweeps.config.template import generate_template
from tests.support.image_files import save_color_classes
from tests.support.sweep_helpers import run_inline


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_photos_get_an_embedding_and_the_install_command(monkeypatch):
    save_color_classes("photos", side=120)
    text = generate_template(Path("photos"), {})
    sweep = tomllib.loads(text)
    assert sweep["preprocess"] == {"kind": "embedding", "model": "facebook/dinov2-small"}
    assert "pip install 'lcrc-dist[vision]'" in text

    monkeypatch.setattr(embedding_models, "REQUIRED_MODULES", ["an_uninstalled_module"])
    with pytest.raises(InputError, match=r"pip install 'lcrc-dist\[vision\]'"):
        run_inline(sweep, "out", tracking__mlflow=False)
    with pytest.raises(InputError, match=r"must be the \[preprocess\] step"):
        run_inline(sweep | {"features": sweep["preprocess"]}, "out", tracking__mlflow=False)


@pytest.mark.parametrize(("side", "settings"), [(8, {}), (120, {"image_shape": [8, 8]})])
def test_pixel_sweeps_separate_classes_that_differ_only_in_color(side, settings):
    save_color_classes("images", side, vary_size=bool(settings))
    sweep = tomllib.loads(generate_template(Path("images"), settings))
    assert sweep["data"]["color"] is True
    result = run_inline(sweep, "out", tracking__mlflow=False, search__trials=3)
    assert result.studies["test_score"].min() == 1
