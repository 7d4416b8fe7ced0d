"""Resolves an object with the methods of `habitat.Agent` to a runner."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from auxnav.agent.agents import TrainedAgent
from auxnav.api.agent_resolution import ResolvedAgent
from auxnav.common.errors import AgentError
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.configs.task_spec import POINTNAV_SPEC
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.runners.habitat_agent import HabitatAgentRunner
from auxnav.local_eval.runners.policy import PolicyRunner


def resolve_agent_object(agent: object, edition_name: str | None, seed: int) -> ResolvedAgent:
    """Wrap `agent` in a runner. A `TrainedAgent` also supplies the default edition and the dataset."""
    class_name = type(agent).__name__
    if isinstance(agent, type) or not callable(getattr(agent, "act", None)):
        hint = "Pass a checkpoint, a run, or an instance with reset() and act(observations)."
        raise AgentError("evaluate", f"`agent` is a {class_name}, not an agent", hint)
    edition = load_edition(edition_name) if edition_name else None
    metadata: dict[str, Any] = {"agent": class_name}
    checkpoint = None
    runner: AgentRunner | None = None
    if isinstance(agent, TrainedAgent):
        checkpoint = agent.checkpoint
        edition = edition or agent.policy.edition
        metadata["trained_steps"] = checkpoint.step
        is_act_overridden = getattr(agent.act, "__func__", None) is not TrainedAgent.act
        if not is_act_overridden:
            # The batched runner gives the same actions, and renders only the pixels that the policy reads.
            policy = checkpoint.build_policy(edition)
            policy.load_state_dict(agent.policy.state_dict())
            metadata["seed"] = seed or agent.seed
            runner = PolicyRunner(policy, metadata["seed"])
    return ResolvedAgent(
        runner=runner or HabitatAgentRunner(class_name, nullcontext(agent), seed),
        edition=edition or load_edition(POINTNAV_SPEC.default_edition),
        data=checkpoint.recipe.data if checkpoint else DataSettings(),
        results_directory=Path("runs", class_name),
        metadata=metadata,
        checkpoint=checkpoint,
    )
