"""A sweep never reports the scores of code that has since been edited."""

import logging
import sys

import pytest

from sweeps import InputError
from tests.support.sweep_helpers import make_small_sweep, run_inline

MODEL = """
from sklearn.dummy import DummyClassifier

class Constant(DummyClassifier):
    def predict(self, X):
        from helpers.labels import LABEL
        return [LABEL] * len(X)
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "constant.py").write_text(MODEL)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "__init__.py").touch()
    (tmp_path / "helpers" / "labels.py").write_text("LABEL = 0")
    return make_small_sweep(model=[{"kind": "constant:Constant"}, {"kind": "crc", "lam": 1.0}])


def test_editing_an_imported_module_is_rejected_until_a_restart(sweep, tmp_path):
    original = run_inline(sweep, tmp_path)
    assert original.studies.test_score[0] == pytest.approx(1 / 6)
    (tmp_path / "helpers" / "labels.py").write_text("LABEL = 9")
    with pytest.raises(InputError, match=r"the code of helpers\.labels has changed.*--restart"):
        run_inline(sweep, tmp_path)
    restarted = run_inline(sweep, tmp_path, restart=True)
    assert restarted.studies.test_score[0] == 0
    assert restarted.storage.states["crc", 0].trials == original.storage.states["crc", 0].trials
    assert {event.study for event in restarted.storage.archived_events} == {"Constant"}
    first, second = (each.studies[0].code_fingerprints for each in restarted.storage.revisions)
    assert {name for name in first if first[name] != second[name]} == {"helpers.labels"}


def test_comments_docstrings_and_unrelated_files_are_not_edits(sweep, tmp_path):
    run_inline(sweep, tmp_path)
    (tmp_path / "constant.py").write_text(f'"""Documented."""\n{MODEL}\n# a comment\n')
    (tmp_path / "helpers" / "unused.py").write_text("x = 1")
    assert run_inline(sweep, tmp_path).storage.manifest.revision == 0


@pytest.mark.parametrize("edit", [("LABEL = 0", "LABEL = 9"), ("return LABEL", "return LABEL + 9")])
def test_a_notebook_class_is_fingerprinted_with_the_globals_that_it_uses(tmp_path, monkeypatch, edit):
    cell = """
from sklearn.dummy import DummyClassifier
LABEL = 0
def get_label():
    return LABEL
class Constant(DummyClassifier):
    def predict(self, X):
        return [get_label()] * len(X)
"""

    def run_cell(source, **options):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        monkeypatch.setattr(sys.modules["__main__"], "Constant", namespace["Constant"], raising=False)
        return run_inline(make_small_sweep(model={"kind": "__main__:Constant"}), tmp_path, **options)

    run_cell(cell)
    assert run_cell(f"\n\n{cell}").storage.manifest.revision == 0
    with pytest.raises(InputError, match="the code of __main__:Constant has changed"):
        run_cell(cell.replace(*edit))
    assert run_cell(cell.replace(*edit), restart=True).studies.test_score[0] == 0


def test_a_module_that_shadows_our_package_is_named(sweep, tmp_path):
    (tmp_path / "tracking.py").write_text(MODEL)
    (tmp_path / "importer.py").write_text("from tracking import Constant")
    for kind in ("tracking:Constant", "importer:Constant"):
        with pytest.raises(InputError, match=r"tracking\.py has the same name"):
            run_inline(sweep, tmp_path, model__kind=kind)


def test_a_run_restores_the_import_path_and_the_logger(sweep, tmp_path):
    logger = logging.getLogger("lcrc")
    before = list(sys.path), logger.level, logger.propagate, list(logger.handlers)
    run_inline(sweep, tmp_path)
    assert (sys.path, logger.level, logger.propagate, logger.handlers) == before
