"""Invalid input gets exit status 2 and one line that names the cause, and nothing is written."""

import numpy as np
import pytest
from click.testing import CliRunner

from sweeps.cli import main
from tests.support.sweep_helpers import make_blobs

VALID_SWEEP = '[data]\npath = "valid.npz"\n[model]\nkind = "lcrc"\n'


@pytest.fixture
def directory(tmp_path, monkeypatch):
    X, y = make_blobs()
    with_nan = X.copy()
    with_nan[3, 2] = np.nan
    np.savez(tmp_path / "valid.npz", X=X, y=y)
    np.savez(tmp_path / "nan.npz", X=with_nan, y=y)
    np.savez(tmp_path / "one_class.npz", X=X, y=np.ones_like(y))
    np.savez(tmp_path / "singleton.npz", X=X, y=np.r_[77, y[1:]])
    np.savez(tmp_path / "rank_3.npz", X=X[:, :3] @ X[:3], y=y)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_input_error(directory, *arguments):
    result = CliRunner().invoke(main, ["run", *arguments], catch_exceptions=False)
    assert result.exit_code == 2, result.output
    assert not result.stdout
    assert not (directory / "lcrc-runs").exists()
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["data.path=absent.npz"], "absent.npz"),
        (["data.path=nan.npz"], "NaN"),
        (["data.path=one_class.npz"], "class"),
        (["data.path=singleton.npz"], "77"),
        (["data.path=rank_3.npz", "features.kind=eigenfaces", "features.dim=4"], "rank"),
        (["features.kind=eigenfaces", "features.dim=500"], "500"),
        (["features.kind=eigenfaces", "features.dim={low=2,high=500}"], "500"),
        (["features.kind=hog"], "image_shape"),
        (["serach.trials=5"], "Did you mean 'search'"),
        (["search.trails=5"], "Did you mean 'trials'"),
        (["search.trials=0"], "search.trials"),
        (["search.sampler=bayes"], "search.sampler"),
        (["search.metric=acuracy"], "Did you mean 'accuracy'"),
        (["model.lamda=1"], "Did you mean 'lam'"),
        (["model.kind=lcr"], "Did you mean"),
        (["model.kind=none"], "model.kind"),
        (["model.kind=sklearn.svm.SVC"], "package.module:Class"),
        (["model.kind=no_such_module:Model"], "cannot import"),
        (["model.kind=sklearn.decomposition:PCA"], "no predict method"),
        (["model.kind=sklearn.svm:SVC", "model.kernel=round"], "'kernel'"),
        (["model.lam={low=2,high=1}"], "low (2) is above high (1)"),
        (["model.lam={low=0,high=1,log=true}"], "low > 0"),
        (["model.lam={low=0,high=1}"], "lam"),
        (["model.lam={low=1,hihg=2}"], "Did you mean 'high'"),
        (["model.lam=[]"], "empty"),
        (["model.lam=nan"], "got nan"),
        (["model.lam=small"], "lam"),
        (["search.sampler=grid", "search.grid_points=5000"], "1,000,000"),
        (["data.path.x=1"], "cannot set data.path.x"),
    ],
)
def test_an_invalid_setting(directory, settings, cause):
    (directory / "sweep.toml").write_text(VALID_SWEEP)
    options = [part for setting in settings for part in ("--set", setting)]
    assert cause in assert_input_error(directory, "sweep.toml", "--executor", "inline", *options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (b"[data", "not valid TOML"), (b"\x81\x8d", "not text"), (b"", "model")],
)
def test_an_invalid_sweep_file(directory, content, cause):
    if content is not None:
        (directory / "sweep.toml").write_bytes(content)
    assert cause in assert_input_error(directory, "sweep.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_is_read(directory, encoding):
    (directory / "sweep.toml").write_bytes(
        f'name = "été"\n{VALID_SWEEP}'.replace("\n", "\r\n").encode(encoding)
    )
    result = CliRunner().invoke(main, ["check", "sweep.toml"])
    assert result.exit_code == 0, result.output
    assert "Sweep été" in result.stdout
    assert "lcrc  50 trials" in result.stdout
    assert "can use up to 32" in result.stdout


def test_check_counts_no_more_workers_than_max_workers(directory):
    (directory / "sweep.toml").write_text(VALID_SWEEP)
    result = CliRunner().invoke(main, ["check", "sweep.toml", "--set", "resources.max_workers=1"])
    assert "Resources allow 1 worker." in result.stdout


@pytest.mark.parametrize(
    ("address", "cause"), [("ray://127.0.0.1:1", "HOST:PORT"), ("127.0.0.1", "HOST:PORT")]
)
def test_an_invalid_address(directory, address, cause):
    (directory / "sweep.toml").write_text(VALID_SWEEP)
    assert cause in assert_input_error(directory, "sweep.toml", "--address", address)
