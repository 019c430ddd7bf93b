import tomllib
from base64 import b64decode
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from tests.support.factories import (
    LAM,
    add_refit,
    add_trial,
    create_finished_sweep,
    create_sweep,
    make_dataset,
    make_study,
)
from tracking.analysis.timings import compute_search_seconds
from tracking.report.page import render_report
from tracking.storage.schema import Objective, StopEvent, Study


class Page(HTMLParser):
    """A parsed report. `text` includes the text of its figures."""

    def __init__(self, storage, figure_studies=(), importances=None):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(render_report(storage, [study.id for study in figure_studies], importances or {}))
        for source in self.get_attribute_values("src"):
            self.text += " ".join(ElementTree.fromstring(b64decode(source.partition(",")[2])).itertext())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += f" {data}"

    def get_attribute_values(self, *names):
        return [value for name, value in self.attributes if name in names]

    def get_download(self, suffix):
        index = next(
            index
            for index, (name, value) in enumerate(self.attributes)
            if name == "download" and value.endswith(suffix)
        )
        return unquote(self.attributes[index + 1][1].partition(",")[2])

    def assert_self_contained(self):
        links = self.get_attribute_values("href", "src")
        assert all(link.startswith(("#", "data:")) for link in links)
        assert sorted({link[1:] for link in links if link[0] == "#"}) == sorted(
            self.get_attribute_values("id")
        )


def test_the_page_is_complete_and_self_contained(tmp_path):
    studies = [make_study(kind, dim) for kind in ("wcrc", "lcrc") for dim in (5, 30)]
    importances = {studies[-1].id: {"model.lam": 0.9, "model.theta2": 0.1}}
    page = Page(create_finished_sweep(tmp_path, studies), studies[-1:], importances)
    for text in (
        "lcrc-eigenfaces-30 best study",
        "runner-up",
        "dimension",
        "Score against λ",
        "Score over λ (lam) × θ̃₂",
        "Parameter importances",
        "Convergence",
        "highest weights",
        "lowest weights",
        "Most confused",
        "Mean time to fit",
        "lcrc report --all",
    ):
        assert text in page.text
    assert page.text.count("Search history") == 1
    page.assert_self_contained()


def test_users_text_stays_text(tmp_path):
    text = '"><script onload="1">'
    fields = {
        "name": f"../{text}",
        "datasets": [make_dataset(summary={text: text}, notes=[text], warnings=[text])],
        "skipped": {text: text},
        "config": {"name": text},
    }
    studies = [make_study(text, label=text), make_study(features=text, dim=5)]
    page = Page(
        create_finished_sweep(tmp_path, studies, ("<script>", "$x^$"), (text,), **fields), studies[:1]
    )
    assert "script" not in page.tags
    assert not page.get_attribute_values("onload")
    assert "<script> → $x^$" in page.text
    assert f"Warning: {text}" in page.text
    assert not any("/" in name for name in page.get_attribute_values("download"))


def test_a_sweep_with_failures_has_a_report_at_every_stage(tmp_path):
    first, second = make_study("crc", trial_count=2, space=LAM), make_study("wcrc", trial_count=1, space=LAM)
    writer = create_sweep(tmp_path, [first, second], split_count=2)
    assert "No trial has completed" in Page(writer, [first]).text
    add_trial(writer, first, 0, {"model.lam": 1.0}, [], error="KeyError", traceback="File model.py, line 3")
    assert f"1 trial failed: KeyError [{first.id}] Traceback File model.py, line 3" in Page(writer).text
    add_trial(writer, first, 1, {"model.lam": 100.0}, [0.8, 0.9])
    text = Page(writer, [first]).text
    assert "2 studies are unfinished" in text
    assert "lam is near the upper bound" in text
    add_refit(writer, first, {"test": 0.75}, export_error="contains a lambda", warning="not converged")
    add_trial(writer, second, 0, {"model.lam": 1.0}, [0.5, 0.5])
    add_refit(writer, second, {}, error="MemoryError")
    text = Page(writer, [second]).text
    assert "75.00" in text
    assert "The model was not saved: contains a lambda" in text
    assert "The refit warned: not converged" in text
    assert "The refit failed: MemoryError" in text


def test_one_study_of_a_function_with_pruning_and_two_objectives(tmp_path):
    study = Study("evaluate", {"model.kind": "module:evaluate"}, LAM, 9)
    config = {"name": "f", "data": None, "model": [{"kind": "module:evaluate", "lam": {"low": 1e-5}}]}
    dataset = make_dataset(1, 2, train_count=None, fit_count=None, validation_count=None, summary={})
    objectives = [Objective("loss", False), Objective("size", False)]
    writer = create_sweep(
        tmp_path, [study], task="function", objectives=objectives, datasets=[dataset], config=config
    )
    for number, scores in enumerate([[3.0, 4.0], [1.0, 2.0], [9.0, None]]):
        add_trial(writer, study, number, {"model.lam": 0.1**number}, scores, other_values=[number + 1.0])
    writer.add_stop(StopEvent(study.id, 0, 3, "no improvement"))
    add_refit(writer, study, {})
    page = Page(writer, [study])
    for text in (
        "3 trials (1 pruned)",
        "pruned (estimate)",
        "stopped early",
        "*1 1.5000 2.0000 0.1 0 3.5000",
    ):
        assert text in page.text
    assert "unfinished" not in page.text
    assert "1.5000" in page.get_download(".tex")
    assert tomllib.loads(page.get_download(".toml")) == {"name": "f", "model": config["model"]}


def test_several_data_sets_are_compared_and_plotted_against_training_size(tmp_path):
    datasets = [
        make_dataset(2, name=f"orl-{size}", source="orl", train_count=40 * size) for size in (2, 4, 6)
    ]
    studies = [make_study(kind, trial_count=1, dataset_index=index) for index in range(3) for kind in "abc"]
    page = Page(create_finished_sweep(tmp_path, studies, datasets=datasets))
    assert "average rank 3.00 2.00 1.00" in page.text
    assert "Friedman test of 3 methods on 3 data sets" in page.text
    assert page.text.count("best study by validation score") == 3
    assert "orl" in page.get_attribute_values("alt")
    page.assert_self_contained()


def test_search_time_counts_overlaps_once_and_excludes_pauses(tmp_path):
    storage = create_finished_sweep(tmp_path, [make_study("crc", trial_count=3), make_study(trial_count=2)])
    assert compute_search_seconds(storage) == pytest.approx(1.5)
