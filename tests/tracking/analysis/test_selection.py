import pytest

from lcrc_dist.errors import InputError
from tests.support.factories import (
    add_refit,
    add_scored_study,
    add_trial,
    create_sweep,
    make_dataset,
    make_study,
)
from tracking.analysis.selection import rank_studies, select_model, select_refit
from tracking.analysis.summaries import summarize_studies

BEST, SECOND = (make_study(kind, trial_count=1, space={}) for kind in ("best", "second"))


@pytest.mark.parametrize(("model", "expected"), [(None, SECOND), (b"saved before the failure", BEST)])
def test_a_failed_refit_is_the_default_only_if_its_model_was_saved(tmp_path, model, expected):
    writer = create_sweep(tmp_path, [SECOND, BEST], split_count=1)
    add_trial(writer, SECOND, 0, {}, [0.5])
    add_refit(writer, SECOND, {}, model=b"model")
    add_trial(writer, BEST, 0, {}, [0.9])
    add_refit(writer, BEST, {}, model=model, error="MemoryError")
    assert select_refit(writer, None, 0).study == select_model(writer, None, 0)[0] == expected.id


def test_studies_are_never_ranked_across_data_sets(tmp_path):
    scores = {("a", 0): 0.9, ("b", 0): 0.95, ("a", 1): 0.4, ("b", 1): 0.3}
    studies = [make_study(kind, trial_count=1, space={}, dataset_index=index) for kind, index in scores]
    writer = create_sweep(tmp_path, studies, datasets=[make_dataset(1, 1, name=name) for name in "xy"])
    for study, score in zip(studies, scores.values(), strict=True):
        add_scored_study(writer, study, [score])
    rankings = rank_studies(writer.manifest, summarize_studies(writer))
    assert [[summary.validation_score for summary in each] for each in rankings] == [[0.95, 0.9], [0.4, 0.3]]
    with pytest.raises(InputError, match=f"2 data sets.*{studies[1].id}, {studies[2].id}"):
        select_refit(writer, None, 0)
    assert select_refit(writer, studies[3].id, 0).study == studies[3].id
