"""The state that a run needs to resume, other than its tensors."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field

from auxnav.agent.checkpoint import Checkpoint
from auxnav.common.errors import CheckpointError
from auxnav.configs.stored_schema import StoredSchema
from auxnav.training.provenance import migrate_digest_keys


class TrainingState(StoredSchema):
    """The `training` metadata of a checkpoint. Format 2 changed the keys of `input_digests`."""

    CURRENT_FORMAT: ClassVar[int] = 2
    # A pretrained encoder's checkpoint has other keys in the same mapping.
    model_config = ConfigDict(frozen=False, extra="ignore")

    step: Annotated[int, Field(exclude=True)] = 0  # stored as `Checkpoint.step`
    elapsed_seconds: Annotated[float, Field(alias="seconds")] = 0.0
    val_score: float | None = None
    best_val_score: float | None = None
    # The last update's metrics, if a validation is due. They are logged together with its scores.
    pending_metrics: Annotated[dict[str, int | float] | None, Field(alias="awaiting_validation")] = None
    # Empty in a run from auxnav 0.1.0.
    input_digests: dict[str, str] = Field(default_factory=dict)
    # The digests of the training scenes' meshes, including those of the `init` checkpoint.
    training_scenes: list[str] = Field(default_factory=list)

    @classmethod
    def migrate_content(cls, content: dict[str, Any], stored_format: int) -> dict[str, Any]:
        return migrate_digest_keys(content, stored_format)


def read_training_state(checkpoint: Checkpoint) -> TrainingState:
    state = TrainingState.parse_stored_content(checkpoint.training, checkpoint.path, CheckpointError)
    state.step = checkpoint.step
    return state
