"""`auxnav study --shard`, and concurrent commands in one study directory."""

import re
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxnav.common.errors import OutputError
from auxnav.local_eval.metrics_log import read_metrics
from auxnav.training.studies import scheduler
from auxnav.training.studies.scheduler import train_to_next_evaluation
from auxnav.training.studies.sharding import Shard
from tests.helpers.studies import STUDY_DIRECTORY, open_study_results, write_study


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 40))
def test_select_runs_partitions_runs_and_each_arm_evenly(arm_count, seed_count, shard_count):
    runs = [
        SimpleNamespace(arm=str(arm), name=f"{arm}-seed{seed}")
        for seed in range(seed_count)
        for arm in range(arm_count)
    ]
    shards = [Shard(index, shard_count).select_runs(runs) for index in range(shard_count)]
    assert Counter(run.name for shard in shards for run in shard) == Counter(run.name for run in runs)
    for arms in ({run.arm for run in runs}, *({run.arm} for run in runs)):
        run_counts = [sum(run.arm in arms for run in shard) for shard in shards]
        assert max(run_counts) - min(run_counts) <= 1


def test_study_shards_share_directory_and_resume(
    workspace, run_cli, run_cli_expecting_error, inline_study_workers, small_inference_batch, monkeypatch
):
    command = write_study(seeds=1, steps=[32])
    stale_result, _ = open_study_results()
    concurrent_outputs = []

    def run_other_tasks_and_crash(*arguments, **options):
        patch.undo()
        with pytest.raises(OutputError, match="another study command is training this run"):
            train_to_next_evaluation(stale_result, STUDY_DIRECTORY)
        concurrent_outputs.append(run_cli(*command, "--shard", "1/2"))
        raise RuntimeError("simulated crash")

    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "evaluate", run_other_tasks_and_crash)
        assert "simulated crash" in run_cli_expecting_error(*command, "--shard", "0/2")
    assert re.findall(r"(\S+) at 32 steps", concurrent_outputs[0]) == ["taught-seed0"]

    metrics = list(read_metrics(stale_result.get_run_directory(STUDY_DIRECTORY)))
    assert re.findall(r"(\S+) at 32 steps", run_cli(*command, "--shard", "0/2")) == ["none-seed0"]
    assert list(read_metrics(stale_result.get_run_directory(STUDY_DIRECTORY))) == metrics
    assert ": 0, with 0 still to finish" in run_cli(*command, "--shard", "2/3")
    assert not (STUDY_DIRECTORY / "tables.md").exists()
    assert all(result.is_finished for result in open_study_results())

    # A command that queued the run before another one finished it neither trains nor evaluates.
    monkeypatch.delattr(scheduler, "RunDirectory")
    assert train_to_next_evaluation(stale_result, STUDY_DIRECTORY).is_finished


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        *((["--shard", text], f"but found `{text}`") for text in ("2/2", "0/0", "-1/2", "1", "/")),
        (["--shard", "0/2", "--report-only"], "Omit --shard"),
    ],
)
def test_study_rejects_invalid_shard(run_cli_expecting_error, options, expected):
    assert expected in run_cli_expecting_error("study", "pointnav-tasks-small", *options)
