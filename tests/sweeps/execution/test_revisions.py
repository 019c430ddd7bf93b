"""Editing a sweep keeps every trial that is still valid."""

import pytest

from sweeps import InputError
from tests.support.sweep_helpers import (
    copy_with_truncated_journal,
    make_blobs,
    make_function_sweep,
    make_small_sweep,
    read_deterministic_results,
    run_inline,
    run_shuffled,
)

EDITS = [
    {"model__x": {"low": 0.5, "high": 1.0}, "search__trials": 20},
    {"model__x": {"low": 0.0, "high": 1.0}, "search__trials": 40, "model__n": [3, 4]},
    {"model__x": {"low": 0.0, "high": 0.6}, "search__trials": 50, "model__n": [3, 4]},
]


def get_trials(result, study_id, repeat=0):
    return result.storage.states[study_id, repeat].trials


@pytest.mark.parametrize("sampler", ["tpe", "rustuna", "cmaes", "nsga2", "qmc", "random", "grid"])
def test_the_same_edits_give_the_same_trials_in_any_order_and_after_kills(tmp_path, sampler):
    sweep = make_function_sweep(search={"sampler": sampler, "in_flight": 3}, n=3) | {"splits": {"count": 2}}
    directory, previous, size = tmp_path / "start", {}, 0
    for index, edit in enumerate(EDITS):
        ordered = run_inline(sweep, tmp_path / "ordered", **edit)
        trials = get_trials(ordered, "evaluate_bowl")
        low, high = edit["model__x"].values()
        assert all(low <= trial.params["model.x"] <= high for trial in trials.values())
        assert (
            len({trial.params["model.x"] for trial in trials.values()})
            == len(trials)
            >= edit["search__trials"]
        )
        valid = {number: trial for number, trial in previous.items() if trial.params["model.x"] <= high}
        assert {number: trials[number] for number in valid} == valid
        previous = trials

        shuffled = run_shuffled(sweep, directory, **edit).folder
        full_size = (shuffled / "journal.jsonl").stat().st_size
        directory = tmp_path / str(index)
        copy_with_truncated_journal(shuffled, directory, (size + 3 * full_size) // 4)
        resumed = run_inline(sweep, directory, **edit).folder
        assert read_deterministic_results(resumed) == read_deterministic_results(ordered.folder)
        size = (resumed / "journal.jsonl").stat().st_size
    assert [manifest.revision for manifest in ordered.storage.revisions] == [0, 1, 2]
    assert list(ordered.studies.id) == ["evaluate_bowl", "evaluate_bowl-n_4"]


def test_the_sampler_learns_from_the_kept_trials(tmp_path):
    sweep = make_function_sweep(x={"low": -2.0, "high": 2.0}) | {"splits": {"count": 1}}
    run_inline(sweep, tmp_path, search__trials=60)
    widened = run_inline(sweep, tmp_path, search__trials=72, model__x={"low": -50.0, "high": 50.0})
    assert widened.trials["model.x"][60:].abs().median() < 15  # 25 for uniform points


def test_a_narrowed_range_can_be_widened_again_without_loss(tmp_path):
    sweep = make_function_sweep(search={"trials": 10}, x={"low": 0.0, "high": 1.0})
    original = get_trials(run_inline(sweep, tmp_path), "evaluate_bowl")
    narrowed = run_inline(sweep, tmp_path, model__x={"low": 0.5, "high": 1.0})
    assert narrowed.studies["model.x"][0] >= 0.5
    restored = get_trials(run_inline(sweep, tmp_path), "evaluate_bowl")
    assert len(restored) == 15
    assert {number: restored[number] for number in original} == original


def test_added_models_values_repeats_and_data_sets_equal_a_fresh_sweep(tmp_path):
    X, y = make_blobs()
    data = {"x": X, "y": y, "train_per_class": 8}
    sweep = make_small_sweep(data=data, model={"kind": "crc"}, search={"trials": 4})
    original = get_trials(run_inline(sweep, tmp_path / "grown"), "crc")
    edit = {
        "model__kind": ["wcrc", "crc"],
        "model__constant_feature": [1.0, 0.0],
        "data__repeats": 2,
        "data__train_per_class": [4, 8],
    }
    grown, fresh = (run_inline(sweep, tmp_path / name, **edit) for name in ("grown", "fresh"))
    assert get_trials(grown, "crc") == original
    assert len(grown.studies) == 8
    assert list(read_deterministic_results(grown.folder).values()) == list(
        read_deterministic_results(fresh.folder).values()
    )
    assert [dataset.train_count for dataset in grown.storage.manifest.datasets] == [24, 48]


def test_a_finer_grid_evaluates_only_its_new_points(tmp_path):
    sweep = make_function_sweep(search={"sampler": "grid"}, x={"low": 0.0, "high": 1.0})
    run_inline(sweep, tmp_path, search__trials=3)
    assert list(run_inline(sweep, tmp_path, search__trials=4).trials["model.x"]) == pytest.approx(
        [0, 0.5, 1, 1 / 3, 2 / 3]
    )


def test_restart_archives_the_studies_that_an_edit_invalidates(tmp_path):
    sweep = make_small_sweep(model=[{"kind": "lcrc", "max_iter": 5}, {"kind": "crc"}], search={"trials": 3})
    original = run_inline(sweep, tmp_path)
    old_model = original.storage.states["lcrc", 0].refit.model
    content = original.storage.read_file(old_model)
    sweep["model"][0]["max_iter"] = 6
    with pytest.raises(InputError, match=r"model\.max_iter was 5 and is now 6.*--restart"):
        run_inline(sweep, tmp_path)
    restarted = run_inline(sweep, tmp_path, restart=True)
    assert get_trials(restarted, "crc") == get_trials(original, "crc")
    assert {trial.revision for trial in get_trials(restarted, "lcrc").values()} == {1}
    assert restarted.model("lcrc")[-1].max_iter == 6
    assert len(restarted.storage.archived_events) == 4
    assert (restarted.folder / "archive" / "revision-0" / old_model.path).read_bytes() == content
