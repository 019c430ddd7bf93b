import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lcrc_dist import CRC, LCRC, ImageEmbedder, InputError, load_model
from lcrc_dist.saved_model import FORMAT, dump_model, read_layout
from lcrc_dist.serialization import TYPE_SPECS
from tests.golden.models import NAMES_REQUIRING_TRUST, PIPELINES, fit_pipeline, make_samples
from tests.support.samples import make_clusters

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"


def save_model(tmp_path, pipeline, layout=None):
    path = tmp_path / "model.npz"
    path.write_bytes(dump_model(pipeline, layout or {}))
    return path


def edit_header(path, old, new):
    arrays = dict(np.load(path))
    text = arrays["header"].tobytes().decode()
    assert old in text
    np.savez(path, **arrays | {"header": np.frombuffer(text.replace(old, new).encode(), np.uint8)})


@pytest.fixture
def model_file(tmp_path):
    return save_model(tmp_path, make_pipeline(CRC()).fit(*make_samples(0)))


@pytest.mark.parametrize("name", PIPELINES)
def test_our_pipelines_round_trip_bit_for_bit(tmp_path, name):
    pipeline = fit_pipeline(name)
    loaded = load_model(save_model(tmp_path, pipeline), trust=name in NAMES_REQUIRING_TRUST)
    queries, _ = make_samples(1)
    np.testing.assert_array_equal(loaded.decision_function(queries), pipeline.decision_function(queries))
    np.testing.assert_array_equal(loaded.predict(queries), pipeline.predict(queries))
    assert repr(loaded.steps) == repr(pipeline.steps)


@pytest.mark.parametrize(
    "path",
    sorted(GOLDEN_DIRECTORY.glob("format-*/models/*.npz")),
    ids=lambda path: f"{path.parts[-3]}/{path.stem}",
)
def test_models_of_every_format_predict_as_when_saved(path, tmp_path):
    expected = np.load(path.parents[1] / "expected.npz")
    trust = path.stem in NAMES_REQUIRING_TRUST
    loaded = load_model(path, trust)
    tolerance = 1e-3 if path.stem.endswith("src") else 1e-7  # SRC's solver is iterative
    for model in (loaded, load_model(save_model(tmp_path, loaded), trust)):
        scores = model.decision_function(expected["queries"])
        np.testing.assert_allclose(scores, expected[f"{path.stem}.scores"], atol=tolerance)
        np.testing.assert_array_equal(model.predict(expected["queries"]), expected[f"{path.stem}.labels"])


def test_this_format_has_a_golden_file_for_each_pipeline():
    assert {path.stem for path in GOLDEN_DIRECTORY.glob(f"format-{FORMAT}/models/*.npz")} == set(PIPELINES)


@pytest.mark.parametrize(
    "classes", [[3, -1, 7], [2.0, 0.0, 1.0], ["<script>", "=1+1", "é"], [True, False, True]]
)
def test_labels_and_column_names_round_trip(tmp_path, classes):
    X, y = make_samples(0)
    frame = pd.DataFrame(X).add_prefix("pixel ")
    labels = pd.Series(np.unique(y, return_inverse=True)[1]).map(dict(enumerate(classes)))
    pipeline = make_pipeline(LCRC()).fit(frame, labels)
    loaded = load_model(save_model(tmp_path, pipeline))
    assert loaded.predict(frame).tolist() == pipeline.predict(frame).tolist()
    assert loaded.classes_.dtype == pipeline.classes_.dtype
    assert list(loaded.feature_names_in_) == list(frame)
    np.testing.assert_array_equal(loaded[-1].weights_, pipeline[-1].weights_)


def test_layout_is_read_without_scikit_learn(tmp_path):
    layout = {"n_features": 144, "image_shape": (12, 12), "feature_names": None}
    path = save_model(tmp_path, make_pipeline(KNeighborsClassifier()).fit(*make_samples(0)), layout)
    assert read_layout(path) == load_model(path, trust=True).layout_ == layout
    code = "import sys, lcrc_dist.saved_model as m; m.read_layout(sys.argv[1]); print(*sys.modules)"
    assert b"sklearn" not in subprocess.check_output([sys.executable, "-c", code, path])


def test_third_party_steps_need_trust_and_are_all_named(tmp_path):
    X, y = make_samples(0)
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(algorithm="kd_tree")).fit(X, y)
    path = save_model(tmp_path, pipeline)
    with pytest.raises(InputError, match=r"KNeighborsClassifier.*KDTree.*StandardScaler.*--trust"):
        load_model(path)
    np.testing.assert_array_equal(load_model(path, trust=True).predict(X), pipeline.predict(X))


def test_a_user_class_with_the_name_of_ours_needs_trust(tmp_path):
    path = save_model(
        tmp_path, make_pipeline(type("CRC", (CRC,), {"__module__": "absent"})()).fit(*make_samples(0))
    )
    with pytest.raises(InputError, match="--trust"):
        load_model(path)
    with pytest.raises(InputError, match=r"cannot import the model's 'absent\.CRC'"):
        load_model(path, trust=True)


@pytest.mark.parametrize("name", ["InputError", "collections:Counter", "load_model"])
def test_a_file_constructs_only_registered_classes(model_file, name):
    edit_header(model_file, '["crc"', json.dumps([name])[:-1])
    with pytest.raises(InputError, match="unknown type"):
        load_model(model_file, trust=True)


def test_a_parameter_that_an_older_file_lacks_gets_its_default(model_file):
    edit_header(model_file, '"random_state": 0, ', "")
    assert load_model(model_file)[-1].random_state == 0


def test_a_newer_format_asks_for_an_upgrade(model_file):
    edit_header(model_file, f'"format": {FORMAT}', f'"format": {FORMAT + 1}')
    with pytest.raises(InputError, match="upgrade"):
        load_model(model_file)


def test_other_files_are_rejected_with_an_input_error(model_file):
    model_file.write_bytes(model_file.read_bytes()[:-100])
    with pytest.raises(InputError, match="corrupt"):
        load_model(model_file)
    np.savez(model_file, header=np.array([{"format": 1}]))
    with pytest.raises(InputError, match=r"not a saved model.*allow_pickle=False"):
        load_model(model_file, trust=True)
    model_file.unlink()
    with pytest.raises(InputError, match="cannot read"):
        load_model(model_file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"lam"', '"mu"', "parameter 'mu' of 'crc'"), ('"weights"', '"bias"', "state key 'bias' of 'crc'")],
)
def test_state_from_a_newer_release_is_not_ignored(model_file, old, new, message):
    edit_header(model_file, old, new)
    with pytest.raises(InputError, match=f"{message}.*upgrade"):
        load_model(model_file)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_fitted_attribute_is_restored(tmp_path, name):
    pipeline = fit_pipeline(name)
    loaded = load_model(save_model(tmp_path, pipeline), trust=True)
    assert [set(vars(step)) for step in loaded] == [set(vars(step)) for step in pipeline]


def read_all_json(content):
    """Return the header of a model file, followed by the schema of each embedded skops archive."""
    archive = np.load(io.BytesIO(content))
    text = archive["header"].tobytes().decode()
    for name in re.findall(r'"skops": \["[^"]+", "(\d+)"', text):
        text += zipfile.ZipFile(io.BytesIO(archive[name].tobytes())).read("schema.json").decode()
    return text


def test_files_contain_every_type_tag_and_no_module_or_class_name_of_ours():
    text = "".join(read_all_json(dump_model(fit_pipeline(name), {})) for name in PIPELINES)
    text += read_all_json(dump_model(make_pipeline(ImageEmbedder()), {}))
    for tag, spec in TYPE_SPECS.items():
        assert f'"instance": ["{tag}"' in text
        assert all(name not in text for name in spec.import_path.split(":"))
    assert "rule_" not in text


@pytest.mark.parametrize("estimator_class", [CRC, LCRC])
@pytest.mark.parametrize("class_size", [20, 64, 65, 100, 400])
def test_a_file_stores_the_smaller_of_the_samples_and_the_class_matrices(estimator_class, class_size):
    class_count, n_features = 20, 64
    X, y, _ = make_clusters([class_size] * class_count, n_features)
    model = estimator_class(**({"max_iter": 1} if estimator_class is LCRC else {})).fit(X, y)
    class_elements = class_count * n_features * min(class_size, n_features + 1)
    other_elements = 2 * n_features**2 + 2 * len(
        y
    )  # the rotation, the inverse, the weights and the penalties
    assert len(dump_model(make_pipeline(model), {})) < 8 * (class_elements + other_elements) + 20_000
