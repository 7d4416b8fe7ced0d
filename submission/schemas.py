"""The JSON that images send and that auxnav stores about them. An alias is a stored key, and never changes.

Nothing here holds a user's paths, because the manifest is part of the uploaded image.
"""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, Field

from auxnav.configs.stored_schema import StoredSchema
from auxnav.configs.validation import Settings


class AgentManifest(StoredSchema):
    """agent.json, beside an exported graph."""

    edition: str
    checkpoint_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    trained_steps: int
    generated_houses_only: bool
    seed: int


class Handshake(StoredSchema):
    """An image's first reply. `format` is the version of the whole stdio protocol."""

    manifest: AgentManifest
    observation_keys: Annotated[list[str], Field(alias="keys")]
    device_description: Annotated[str, Field(alias="device")]
    versions: str
    evaluator_import_error: Annotated[str | None, Field(alias="evaluator_fault")]
    has_simulator: bool
    has_config: bool  # Whether CHALLENGE_CONFIG_FILE names a file.
    has_constant_goal_sensor: Annotated[bool, Field(alias="constant_goal")] = False


class StepReply(BaseModel):
    """An image's reply to one request: an action and its duration, or the exception that the agent raised."""

    action: Annotated[Any, Field(alias="answer")] = None  # Whatever `act` returned. The runner validates it.
    duration_seconds: Annotated[float, Field(alias="seconds")] = 0.0
    error: Annotated[str | None, Field(alias="raised")] = None


class VerificationResult(Settings):
    """The measurements of a verification that passed."""

    manifest: AgentManifest
    observation_keys: Annotated[list[str], Field(alias="keys")]
    uses_stub_base: Annotated[bool, Field(alias="stand_in")]
    dataset_name: Annotated[str, Field(alias="data")]
    episode_count: Annotated[int, Field(alias="episodes")]
    step_count: Annotated[int, Field(alias="steps")]
    agreement: float
    divergences: Annotated[list[str], Field(alias="partings")]
    scores: dict[str, float]
    ms_per_step: Annotated[float, Field(alias="step_ms")]
    projected_minutes: float
    official_scores: dict[str, float] | None = None


class VerificationRecord(StoredSchema):
    """rehearsal.json: the outcome of an image's latest verification."""

    image_id: str
    result: Annotated[VerificationResult | None, Field(alias="passed")] = None
    error: Annotated[str | None, Field(alias="fault")] = None
    # From the latest run of the image's own evaluator, which may belong to an earlier verification.
    official_error: Annotated[str | None, Field(alias="official_fault")] = None
