"""`auxnav study`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auxnav.cli.options import HabitatPythonOption, JobCountOption
from auxnav.common.allocator import reuse_freed_memory
from auxnav.common.errors import ConfigError, OutputError


def run_study_command(
    study_name: Annotated[
        str, Argument(metavar="STUDY", help="A built-in study, such as pointnav-tasks-small, or a YAML file.")
    ],
    output_directory: Annotated[
        Path | None, Option("--out", help="The study directory.  [default: runs/studies/STUDY]")
    ] = None,
    arm_list: Annotated[
        str | None, Option("--arms", help="Train only these comma-separated arms, as in none,depth.")
    ] = None,
    shard_text: Annotated[
        str | None,
        Option(
            "--shard",
            metavar="INDEX/COUNT",
            help="Train one of COUNT disjoint sets of runs, numbered from 0, and write no report.",
        ),
    ] = None,
    job_count: JobCountOption = None,
    is_report_only: Annotated[
        bool, Option("--report-only", help="Report the existing results without training.")
    ] = False,
    habitat_python: HabitatPythonOption = None,
) -> None:
    """Train several arms over several seeds, and compare their learning curves. The same command resumes."""
    from auxnav.configs.config_files import open_with_stored_revision
    from auxnav.configs.recipe import Recipe
    from auxnav.configs.study import Study, load_study
    from auxnav.training.studies.results import RunResult, open_results
    from auxnav.training.studies.sharding import parse_shard

    shard = None if shard_text is None else parse_shard(shard_text)
    if shard and is_report_only:
        raise ConfigError("--shard", "a report covers all shards", "Omit --shard with --report-only.")
    directory = output_directory or Path("runs/studies", Path(study_name).stem)

    def open_study(revision: int) -> tuple[Study, dict[str, Recipe], list[RunResult]]:
        study, recipes = load_study(study_name, revision)
        results = open_results(study, recipes, directory)
        if not is_report_only and directory.exists():
            from auxnav.training.studies.scheduler import check_started_runs

            check_started_runs(results, directory)
        return study, recipes, results

    study, recipes, results = open_with_stored_revision(open_study)
    selected_arms = list(study.arms) if arm_list is None else [arm.strip() for arm in arm_list.split(",")]
    for arm in selected_arms:
        if arm not in study.arms:
            hint = f"Name some of: {','.join(study.arms)}."
            raise ConfigError("--arms", f"{study_name} has no arm `{arm}`", hint)
    if is_report_only and not any(result.evaluations for result in results):
        hint = "Run the study first, or name its directory with --out."
        raise OutputError(directory, "the directory holds no scores", hint)

    from auxnav.training.studies.report import check_report_paths, write_report

    check_report_paths(directory)

    def update_report() -> str:
        """Reread the result files, since another process may be training other arms."""
        baseline = study.baseline or next(iter(study.arms))
        return write_report(open_results(study, recipes, directory), baseline, directory)

    if not is_report_only:
        from auxnav.training.studies.scheduler import describe_latest_evaluation, run_study

        results = [result for result in results if result.arm in selected_arms]
        if shard:
            results = shard.select_runs(results)
        unfinished_count = sum(not result.is_finished for result in results)
        print(
            f"Runs of {study.steps[-1]:,} steps in {directory}: {len(results)}, "
            f"with {unfinished_count} still to finish.",
            flush=True,
        )
        for result in run_study(results, directory, job_count, reuse_freed_memory):
            print(describe_latest_evaluation(result), flush=True)
            unfinished_count -= result.is_finished
            if result.is_finished and unfinished_count and not shard:
                update_report()
        if shard:
            print(f"Shard {shard_text} is finished. Write the report with --report-only instead of --shard.")
            return
        print()
    print(update_report())
    print(f"Wrote tables.md and curves.{{png,pdf,svg,csv}} in {directory}")
