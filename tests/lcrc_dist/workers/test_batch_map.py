import pytest

from lcrc_dist.workers.ray_backend.batch_map import choose_task_resources


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([{"CPU": 64}, {"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}], ({"num_gpus": 1}, 3)),
        ([{}, {"CPU": 16}, {"CPU": 6}], ({"num_cpus": 4}, 5)),
        ([{"CPU": 2}, {"CPU": 6}], ({"num_cpus": 2}, 4)),
        ([{}], ({"num_cpus": 1}, 1)),
    ],
)
def test_tasks_prefer_gpus_and_fit_on_every_node(nodes, expected):
    assert choose_task_resources(nodes) == expected
