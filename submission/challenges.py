"""How each challenge starts an image. The Dockerfile has a stage for each, which names its base image."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from auxnav.common.errors import ConfigError
from auxnav.configs.edition import Edition

# The size of the 2019 test split. Every challenge's time is projected for as many episodes.
FULL_SPLIT_EPISODE_COUNT = 1000


class Challenge(NamedTuple):
    edition: str
    evalai_id: int
    shell_script: str  # What the organizers run.
    python_program: str  # What `shell_script` starts.
    data_mount_point: str
    data_directory: str  # The starter kit's directory that is mounted at `data_mount_point`.
    minival_file: str  # Relative to `data_directory`.
    time_limit_minutes: float | None = None  # For FULL_SPLIT_EPISODE_COUNT episodes, if a limit is published.
    track_config: str | None = None  # The evaluator's config, relative to the image's working directory.
    has_remote_mode: bool = False  # Whether AGENT_EVALUATION_TYPE selects a local or a remote evaluator.

    def build_run_arguments(self, observation_keys: Collection[str] = ("depth",)) -> list[str]:
        """Return the arguments after the image's name. In 2019, they select the track and the script."""
        if self is not POINTNAV_2019:
            return []
        track = "rgbd" if "depth" in observation_keys else "rgb"
        commands = (
            ". activate habitat",
            f"export CHALLENGE_CONFIG_FILE={self.data_mount_point}/challenge_pointnav.local.{track}.yaml",
            f"bash {self.shell_script}",
        )
        return ["/bin/bash", "-c", "; ".join(commands)]


POINTNAV_2019 = Challenge(
    edition="pointnav-2019",
    evalai_id=254,
    shell_script="submission.sh",
    python_program="agent.py",
    data_mount_point="/habitat-challenge-data",
    data_directory="habitat-challenge-data",
    minival_file="gibson.val_mini.json.gz",
    time_limit_minutes=30,
)
POINTNAV_2020 = POINTNAV_2019._replace(
    edition="pointnav-2020",
    evalai_id=580,
    minival_file="pointgoal_gibson_v2/val_mini/val_mini.json.gz",
    time_limit_minutes=12 * 60,  # 24 hours for up to 2,000 episodes.
    track_config="challenge_pointnav2020.local.rgbd.yaml",
    has_remote_mode=True,
)
POINTNAV_2021 = POINTNAV_2020._replace(
    edition="pointnav-2021",
    evalai_id=802,
    time_limit_minutes=24 * 60,  # 48 hours for up to 2,000 episodes.
    track_config="challenge_pointnav2021.local.rgbd.yaml",
)
MULTION_2021 = Challenge(
    edition="multion-2021",
    evalai_id=805,
    shell_script="submit.sh",
    python_program="evaluate.py",
    data_mount_point="/multion-chal-starter/data",
    data_directory="data",
    minival_file="3_ON_minival/val/val.json.gz",
)
MULTION_2022 = MULTION_2021._replace(
    edition="multion-2022",
    evalai_id=1617,
    minival_file="5_ON_CYL/minival/minival.json.gz",
    track_config="configs/multinav_cyl.yaml",
)
CHALLENGES = {
    challenge.edition: challenge
    for challenge in (POINTNAV_2019, POINTNAV_2020, POINTNAV_2021, MULTION_2021, MULTION_2022)
}


def select_challenge(requested_edition: str | None, training_edition: Edition) -> Challenge:
    edition_name = requested_edition or training_edition.name
    if edition_name == "pointnav":  # It differs from the 2019 challenge only in conventions.
        return POINTNAV_2019
    if edition_name not in CHALLENGES:
        hint = f"Pass one of these to --edition: {', '.join(CHALLENGES)}."
        raise ConfigError(edition_name, "no challenge has this edition", hint)
    return CHALLENGES[edition_name]
