"""Resolves the `AGENT` argument to a runner, with its edition, data and results directory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from auxnav.common.errors import CheckpointError, ConfigError
from auxnav.common.paths import expand_user_path
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.local_eval.overrides import apply_overrides, parse_agent_arguments
from auxnav.local_eval.runners.agent_loader import load_agent
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.runners.baselines import GoalFollowerRunner, OracleRunner, RandomRunner
from auxnav.local_eval.runners.habitat_agent import HabitatAgentRunner
from auxnav.local_eval.runners.replay import ReplayRunner

if TYPE_CHECKING:
    from auxnav.agent.checkpoint import Checkpoint

_DEFAULT_EDITION = "pointnav"
_PRETRAINED_PREFIX = "pretrained:"


class ResolvedAgent(NamedTuple):
    runner: AgentRunner
    edition: Edition
    data: DataSettings  # the dataset that --split selects from
    results_directory: Path  # Without --out, results are written under its `eval` subdirectory.
    metadata: dict[str, Any]  # copied into summary.json
    checkpoint: Checkpoint | None = None
    default_edition: str = _DEFAULT_EDITION  # the name of the edition that applies without --edition

    @property
    def has_other_edition(self) -> bool:
        return self.edition.name != self.default_edition


def resolve_agent(
    name: str,
    edition_name: str | None,
    seed: int,
    overrides: Sequence[str] = (),
    plugins: Sequence[str | Path] = (),
) -> ResolvedAgent:
    """Open the agent `name`. `overrides` are the command line's `key=value` arguments.

    `plugins` are the files that a checkpoint may import. Other agents ignore them.
    """
    requested_edition = load_edition(edition_name) if edition_name else None
    edition = requested_edition or load_edition(_DEFAULT_EDITION)
    baselines: dict[str, AgentRunner] = {
        "random": RandomRunner(seed),
        "goal-follower": GoalFollowerRunner(),
        "oracle": OracleRunner(),
    }
    scheme, _, target = name.partition(":")
    if overrides and (name in baselines or scheme in ("replay", "image")):
        hint = "Remove that argument: only a checkpoint and a python: agent take key=value settings."
        raise ConfigError(overrides[0], f"{name} has no settings", hint)
    if name in baselines or (scheme == "replay" and target):
        runner = baselines.get(name) or ReplayRunner(expand_user_path(target))
        return ResolvedAgent(runner, edition, DataSettings(), Path("runs", scheme), {"agent": name})
    if scheme == "python" and target:
        return _resolve_python_agent(target, edition, seed, overrides)
    if scheme == "image" and target:
        return _resolve_image(target, requested_edition, seed)
    if scheme != "pretrained" and not Path(name).exists():
        forms = [*baselines, "pretrained:NAME", "replay:FILE", "python:MODULE:CLASS", "image:NAME:TAG"]
        hint = f"Train the agent first, or name one of: {', '.join(forms)}."
        raise CheckpointError(name, "no such checkpoint or run directory", hint)
    return _resolve_checkpoint(name, requested_edition, seed, overrides, plugins)


def get_results_directory(agent_path: Path) -> Path:
    """Map `pretrained:NAME` to a directory under runs/, since the installed package may be read-only."""
    if str(agent_path).startswith(_PRETRAINED_PREFIX):
        return Path("runs", str(agent_path).replace(":", "-"))
    return agent_path


def _resolve_python_agent(
    target: str, edition: Edition, seed: int, overrides: Sequence[str]
) -> ResolvedAgent:
    arguments = parse_agent_arguments(overrides)
    runner = HabitatAgentRunner(f"python:{target}", load_agent(target, edition, seed, arguments), seed)
    results_directory = Path("runs", type(runner.agent).__name__)
    metadata = {"agent": f"python:{target}", "overrides": arguments}
    return ResolvedAgent(runner, edition, DataSettings(), results_directory, metadata)


def _resolve_checkpoint(
    name: str,
    requested_edition: Edition | None,
    seed: int,
    overrides: Sequence[str],
    plugins: Sequence[str | Path],
) -> ResolvedAgent:
    from auxnav.agent.checkpoint import load_checkpoint
    from auxnav.local_eval.runners.policy import PolicyRunner

    checkpoint, changed_settings = apply_overrides(load_checkpoint(Path(name), plugins), overrides)
    return ResolvedAgent(
        runner=PolicyRunner(checkpoint.build_policy(requested_edition), seed),
        edition=requested_edition or checkpoint.edition,
        data=checkpoint.recipe.data,
        results_directory=_get_checkpoint_results_directory(Path(name)),
        metadata={
            "agent": name if name.startswith(_PRETRAINED_PREFIX) else str(checkpoint.path),
            "trained_steps": checkpoint.step,
            "overrides": changed_settings,
        },
        checkpoint=checkpoint,
        default_edition=checkpoint.edition.name,
    )


def _get_checkpoint_results_directory(agent_path: Path) -> Path:
    """Give each checkpoint file of a run its own directory. The best checkpoint uses the run's."""
    path = get_results_directory(agent_path)
    if not path.is_file():
        return path
    if path.stem == "best":
        return path.parent
    return path.with_name(path.stem if path.suffix else f"{path.name}-results")


def _resolve_image(image_name: str, requested_edition: Edition | None, seed: int) -> ResolvedAgent:
    from auxnav.submission.cache import get_cached_checkpoint_path
    from auxnav.submission.container_engine import find_engine
    from auxnav.submission.container_runner import ContainerRunner

    engine = find_engine()
    runner = ContainerRunner(engine, engine.inspect_image(image_name))
    manifest = runner.handshake.manifest
    if seed not in (0, manifest.seed):
        runner.close()
        reason = f"the image was built with the seed {manifest.seed}, but --seed is {seed}"
        raise ConfigError(image_name, reason, "Pass --seed to `auxnav image` instead.")
    data = DataSettings()
    if not manifest.generated_houses_only and get_cached_checkpoint_path(manifest).exists():
        from auxnav.agent.checkpoint import load_checkpoint

        data = load_checkpoint(get_cached_checkpoint_path(manifest)).recipe.data
    return ResolvedAgent(
        runner=runner,
        edition=requested_edition or runner.edition,
        data=data,
        results_directory=runner.image.default_output_directory,
        metadata={
            "agent": f"image:{image_name}",
            "image_id": runner.image.id,
            **manifest.model_dump(exclude={"edition", "format"}),
        },
        default_edition=runner.edition.name,
    )
