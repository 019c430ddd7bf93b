from ray._private import accelerators

from lcrc_dist.workers.ray_backend.local import get_local_resources
from lcrc_dist.workers.resources import compute_worker_capacity


def test_a_local_ray_offers_the_visible_gpus(monkeypatch):
    manager = accelerators.NvidiaGPUAcceleratorManager
    monkeypatch.setattr(accelerators, "get_accelerator_manager_for_resource", lambda _: manager)
    monkeypatch.setattr(manager, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert get_local_resources()["GPU"] == 4
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    assert get_local_resources()["GPU"] == 2


def test_each_nodes_scarcest_resource_limits_its_workers():
    nodes = [{"CPU": 64, "GPU": 1}, {"CPU": 3, "GPU": 8}, {"CPU": 64}]
    assert compute_worker_capacity(nodes, {"CPU": 1, "GPU": 0.1}) == 10 + 3
