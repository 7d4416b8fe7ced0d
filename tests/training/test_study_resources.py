import pytest

from auxnav.common.atomic_write import write_atomically
from auxnav.configs.recipe import load_recipe
from auxnav.training import memory_budget
from auxnav.training.studies import resources
from auxnav.training.studies.resources import allocate_worker_slots


@pytest.mark.parametrize(
    ("visible_devices", "expected_ids"), [("", ["0", "1"]), ("5,GPU-ab", ["5", "GPU-ab"])]
)
def test_allocate_worker_slots_assigns_gpus_round_robin(monkeypatch, visible_devices, expected_ids):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    recipes = [load_recipe("pointnav")] * 5
    assert [slot.gpu_id for slot in allocate_worker_slots(recipes, None)] == expected_ids
    assert [slot.gpu_id for slot in allocate_worker_slots(recipes, 4)] == expected_ids * 2
    assert allocate_worker_slots([load_recipe("pointnav", ["device=cpu"])], None)[0].gpu_id is None


@pytest.mark.parametrize(
    ("run_count", "memory_capacity_in_runs", "job_count", "expected_thread_counts"),
    [
        (15, 99, None, [1] * 8),
        (2, 99, None, [4, 4]),
        (15, 3, None, [2] * 3),
        (15, 0, None, [8]),
        (15, 0, 2, [4, 4]),
        (15, 99, 9, [1] * 9),
        (0, 99, None, []),
    ],
)
def test_allocate_worker_slots_is_limited_by_cores_and_memory(
    monkeypatch, run_count, memory_capacity_in_runs, job_count, expected_thread_counts
):
    recipe = load_recipe("pointnav", ["device=cpu"])
    available_bytes = memory_capacity_in_runs * resources.estimate_run_memory_bytes(recipe)
    monkeypatch.setattr(resources, "get_usable_core_count", lambda: 8)
    monkeypatch.setattr(resources, "get_available_memory_bytes", lambda: available_bytes)
    slots = allocate_worker_slots([recipe] * run_count, job_count)
    assert [slot.thread_count for slot in slots] == expected_thread_counts


@pytest.mark.parametrize(
    ("membership_line", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_get_available_memory_bytes_respects_cgroup_limit(tmp_path, monkeypatch, membership_line, limit_file):
    files = {
        "membership": f"1:cpu:/\n{membership_line}\n",
        limit_file: "4096\n",
        "job/step/memory.max": "max\n",
    }
    for name, text in files.items():
        write_atomically(tmp_path / name, text.encode())
    monkeypatch.setattr(memory_budget, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory_budget, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert resources.get_available_memory_bytes() == 4096
