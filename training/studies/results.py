"""The result file of each run in a study. These files suffice to report and resume the study."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import OutputError
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import DataSettings, Recipe
from auxnav.configs.stored_schema import StoredSchema
from auxnav.configs.study import Study
from auxnav.configs.validation import Settings, diff_configs
from auxnav.tasks.dataset_inputs import TRAINING_SPLITS, DatasetInputs
from auxnav.training.provenance import RecipeInputs, check_digests, is_recipe_input, migrate_digest_keys

_SEED_SEPARATOR = "-seed"  # A run is named ARM-seedN.
_SETTING_KEYS = ("arm", "edition", "split", "episodes", "steps")  # stored keys


class EvaluationPoint(Settings):
    """One point of a learning curve. The scores and `collisions` are means over episodes."""

    step: int  # the entry of the study's `steps`
    trained_steps: int  # `step`, rounded up to a whole update
    elapsed_seconds: Annotated[float, Field(alias="seconds")]  # of training
    success: float
    progress: float
    spl: float
    ppl: float
    collisions: float
    # Whether `agent.stop_confidence` may have lowered the scores.
    is_stop_suppressed: Annotated[bool, Field(alias="is_stop_barred")] = False

    def get_metric(self, stored_key: str) -> float:
        return self.model_dump()[stored_key]


class RunResult(StoredSchema):
    """The content of `results/ARM-seedN.json`. Format 2 changed the keys of `input_digests`."""

    CURRENT_FORMAT: ClassVar[int] = 2

    arm: str
    recipe: Recipe
    edition: Edition
    split: str
    max_episode_count: Annotated[int, Field(alias="episodes")] = 0  # 0 means all
    # Less than `max_episode_count` in a smaller split, and 0 if unknown.
    evaluated_episode_count: Annotated[int, Field(alias="scored_episodes")] = 0
    steps: tuple[int, ...]  # The training steps at which the run is evaluated.
    dataset_name: Annotated[str, Field(alias="data")] = ""
    is_privileged: Annotated[bool, Field(alias="privileged")] = False
    evaluations: Annotated[tuple[EvaluationPoint, ...], Field(alias="points")] = ()
    input_digests: dict[str, str] = Field(default_factory=dict)  # empty in a result from auxnav 0.1.0

    @classmethod
    def migrate_content(cls, content: dict[str, Any], stored_format: int) -> dict[str, Any]:
        return migrate_digest_keys(content, stored_format)

    @property
    def name(self) -> str:
        return f"{self.arm}{_SEED_SEPARATOR}{self.recipe.seed}"

    @property
    def is_finished(self) -> bool:
        return len(self.evaluations) == len(self.steps)

    def get_result_path(self, study_directory: Path) -> Path:
        return study_directory / "results" / f"{self.name}.json"

    def get_run_directory(self, study_directory: Path) -> Path:
        return study_directory / "runs" / self.name

    def write_file(self, study_directory: Path) -> None:
        """Bypass the output manifest, so that result files can be merged from several machines.

        `resume_results` has already checked that an existing file belongs to this run.
        """
        write_atomically(self.get_result_path(study_directory), self.serialize_json(indent=1))

    def get_experiment_settings(self) -> dict[str, Any]:
        """Return the settings that must not change on resume. File paths and hardware may change."""
        content = self.model_dump()
        settings = {key: content[key] for key in _SETTING_KEYS}
        settings["recipe"] = self.recipe.dump_experiment_settings()
        return settings


class StudyInputs:
    """Compares results with their current inputs. Each dataset is read once."""

    def __init__(self, is_required: bool) -> None:
        """If `is_required`, a missing split is generated or raises, and splits are checked for leakage."""
        self._is_required = is_required
        self._datasets: dict[tuple[DataSettings, Edition, str], DatasetInputs] = {}

    def verify_result(self, result: RunResult, study_directory: Path) -> RunResult:
        """Raise if an input has changed. Return `result` with the current digests added."""
        dataset = self.open_dataset(result)
        recipe_inputs = RecipeInputs(result.recipe)
        digests = {**recipe_inputs.digests, **dataset.digests}
        hint = (
            "Restore those inputs, choose another directory with --out, "
            f"or delete this file and the run {result.name}."
        )
        result_path = result.get_result_path(study_directory)
        check_digests(result.input_digests, digests, recipe_inputs.sources, result_path, hint)
        # If the dataset's files are missing, the first result is the reference for the others.
        for key, digest in result.input_digests.items():
            if not is_recipe_input(key):
                dataset.digests.setdefault(key, digest)
        if self._is_required:
            dataset.check_leakage(result.recipe.data.allow_seen_scenes or bool(result.evaluations))
        return result.model_copy(update={"input_digests": {**result.input_digests, **digests}})

    def open_dataset(self, result: RunResult) -> DatasetInputs:
        key = (result.recipe.data, result.edition, result.split)
        if key not in self._datasets:
            split_names = (*TRAINING_SPLITS, result.split)
            self._datasets[key] = DatasetInputs(
                result.recipe.data, result.edition, split_names, self._is_required
            )
        return self._datasets[key]


def read_result(path: Path) -> RunResult:
    return RunResult.read_file(path, "result file", _format_removal_hint(path), OutputError)


def list_result_files(study_directory: Path) -> list[Path]:
    return sorted(study_directory.glob(f"results/*{_SEED_SEPARATOR}*.json"))


def open_results(study: Study, recipes: dict[str, Recipe], study_directory: Path) -> list[RunResult]:
    """Return one result per run, with its stored evaluations, ordered by seed and then by arm."""
    planned_results = [
        RunResult(
            arm=arm,
            recipe=recipe.model_copy(update={"seed": seed}),
            edition=load_edition(recipe.edition),
            split=study.split,
            max_episode_count=study.episodes or 0,
            steps=study.steps,
        )
        for seed in range(study.seeds)
        for arm, recipe in recipes.items()
    ]
    return resume_results(planned_results, study_directory)


def resume_results(planned_results: Sequence[RunResult], study_directory: Path) -> list[RunResult]:
    """Replace each planned result by its stored one, if any. Raise if the directory has another study."""
    arms = {result.arm for result in planned_results}
    for path in (*list_result_files(study_directory), *study_directory.glob(f"runs/*{_SEED_SEPARATOR}*")):
        arm = path.name.rpartition(_SEED_SEPARATOR)[0]
        if arm not in arms:
            reason = (
                f"the directory contains another study: {path.relative_to(study_directory)} belongs to "
                f"the arm {arm}, which this study lacks"
            )
            hint = "Choose another directory with --out, or move that arm's files."
            raise OutputError(study_directory, reason, hint)

    inputs = StudyInputs(is_required=False)
    results = [_merge_stored_result(result, study_directory, inputs) for result in planned_results]
    for result in results:
        if result.input_digests:
            inputs.verify_result(result, study_directory)
    return results


def reload_result(result: RunResult, study_directory: Path) -> RunResult:
    """Return `result` with its currently stored evaluations and digests. Raise if an input has changed."""
    inputs = StudyInputs(is_required=True)
    result = inputs.verify_result(result, study_directory)
    return inputs.verify_result(_merge_stored_result(result, study_directory, inputs), study_directory)


def select_comparable_results(results: Sequence[RunResult]) -> dict[str, list[RunResult]]:
    """Return each arm's finished runs, or else its run with the most evaluations.

    Every point of an arm's curve then averages the same seeds. Arms without an evaluation are omitted.
    """
    selected_results = {}
    for arm in dict.fromkeys(result.arm for result in results):
        evaluated = [result for result in results if result.arm == arm and result.evaluations]
        if evaluated:
            finished = [result for result in evaluated if result.is_finished]
            selected_results[arm] = finished or [max(evaluated, key=lambda result: len(result.evaluations))]
    return selected_results


def _merge_stored_result(planned: RunResult, study_directory: Path, inputs: StudyInputs) -> RunResult:
    """Return the stored result with the recipe of `planned`, or `planned` if none is stored."""
    path = planned.get_result_path(study_directory)
    if not path.exists():
        return planned
    stored = read_result(path)
    stored_settings = stored.get_experiment_settings()
    planned_settings = planned.get_experiment_settings()
    if stored.input_digests and inputs.open_dataset(planned).has_matching_digests(stored.input_digests):
        stored_settings["recipe"]["data"] = planned_settings["recipe"]["data"]
    if changes := diff_configs(stored_settings, planned_settings):
        raise OutputError(
            path, f"the result has other settings: {'; '.join(changes)}", _format_removal_hint(path)
        )
    return stored.model_copy(update={"recipe": planned.recipe})


def _format_removal_hint(result_path: Path) -> str:
    return f"Choose another directory with --out, or delete this file and the run {result_path.stem}."
