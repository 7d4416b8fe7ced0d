"""Collisions per episode. Success is reported too, because an agent that stops early collides less."""

from __future__ import annotations

from auxnav.configs.study import configure_staged_training
from auxnav.local_eval.reporting.section import ReportSection
from auxnav.local_eval.reporting.statistics import INTERVAL_CAPTION
from auxnav.training.analysis.activations import sample_val_episodes
from auxnav.training.analysis.options import AnalysisOptions
from auxnav.training.analysis.run_groups import Arm
from auxnav.training.studies.report import ArmComparison
from auxnav.training.studies.results import RunResult
from auxnav.training.studies.scheduler import describe_latest_evaluation, evaluate_checkpoint

_METRIC_KEYS = ("collisions", "success")


def analyze_collisions(options: AnalysisOptions) -> ReportSection:
    results = [result for arm in options.arms for result in collect_arm_results(arm, options)]
    comparison = ArmComparison(results)
    caption = (
        "Blocked or shortened steps per episode, and success in percent, "
        f"on {comparison.dataset_description}. {INTERVAL_CAPTION}"
    )
    tables = map(comparison.format_metric_table, _METRIC_KEYS)
    figure = comparison.plot_metrics(*_METRIC_KEYS)
    return ReportSection([caption, *tables], figure, comparison.list_csv_rows(*_METRIC_KEYS))


def collect_arm_results(arm: Arm, options: AnalysisOptions) -> list[RunResult]:
    """Return one result per run: the stored one for a run of a study, and otherwise a new evaluation."""
    results = []
    for run in arm.runs:
        if run.result:
            results.append(run.result.model_copy(update={"arm": arm.name}))
            continue
        episodes = sample_val_episodes(run.recipe.data, run.edition, options.val_episode_count)
        planned_result = RunResult(
            arm=arm.name,
            recipe=configure_staged_training(run.recipe, run.recipe.steps),
            edition=run.edition,
            split="val",
            max_episode_count=len(episodes),
            steps=(arm.step,),
        )
        result, _ = evaluate_checkpoint(planned_result, run.read_checkpoint(), episodes)
        options.log(describe_latest_evaluation(result))
        results.append(result)
    return results
