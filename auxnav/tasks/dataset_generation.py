"""Generates houses and their episodes, in habitat-lab's directory layout."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock
from pydantic import Field

from auxnav.common.errors import DatasetError, OutputError
from auxnav.common.output_manifest import OutputManifest
from auxnav.common.progress import track_progress
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import PresetName
from auxnav.configs.stored_schema import StoredSchema
from auxnav.simulator.navmesh.file_resolution import get_navmesh_path
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.scene_resolution import SCENE_PREFIX
from auxnav.tasks.episode_io import JsonObject, encode_document, read_document
from auxnav.tasks.episode_reader import DATASET_NAME_KEY
from auxnav.tasks.episode_sampling import build_episode_document, sample_episodes
from auxnav.tasks.scene_episodes import write_episodes
from auxnav.tasks.task import get_task

SPLIT_NAMES = ("train", "val", "test")
DEFAULT_SCENE_COUNTS = {"train": 80, "val": 20, "test": 20}

_SCENES_DIRECTORY = Path("scene_datasets/houses")
_MULTION_DIRECTORY = Path("datasets/multinav/houses")
_POINTNAV_DIRECTORY = Path("datasets/pointnav/houses")
# In the order of their installation, so the last one exists only in a complete dataset.
_OUTPUT_DIRECTORIES = (_SCENES_DIRECTORY, _MULTION_DIRECTORY, _POINTNAV_DIRECTORY)
DESCRIPTION_FILE = _POINTNAV_DIRECTORY / ".auxnav-dataset.json"
_COMMAND = "data generate"
_LOCK_FILE = ".generate.lock"
_STAGING_PREFIX = ".generating-"

# Per scene.
_HELD_OUT_EPISODE_COUNT = 50
_ON_DEMAND_TRAIN_EPISODE_COUNT = 200

_LEGACY_NAME_PATTERN = re.compile(r"generated houses \(seed (\d+), (\d+)/(\d+)/(\d+)\)")


class DatasetDescription(StoredSchema):
    """The arguments that a generated dataset was made with, stored in DESCRIPTION_FILE."""

    preset: PresetName = Field(default="houses", exclude_if=lambda name: name == "houses")
    seed: int
    scene_counts: dict[str, int]  # By split name.
    # The splits that are generated on first use.
    pending_splits: list[str] = Field(default=[], exclude_if=lambda names: not names)

    @property
    def dataset_name(self) -> str:
        """The name in every episode file. Rewording it changes the digests that runs have stored."""
        counts = "/".join(str(self.scene_counts[split_name]) for split_name in SPLIT_NAMES)
        return f"generated {self.preset} (seed {self.seed}, {counts})"


def has_generated_dataset(root: Path) -> bool:
    return (root / _POINTNAV_DIRECTORY).exists()


def read_description(root: Path) -> DatasetDescription | None:
    """Return the description of the dataset in `root`, or None if auxnav did not generate it."""
    if (root / DESCRIPTION_FILE).exists():
        hint = "Restore the file, or generate the dataset again."
        return DatasetDescription.read_file(
            root / DESCRIPTION_FILE, "dataset description", hint, DatasetError
        )
    # A dataset from before DESCRIPTION_FILE existed has its arguments only in its name.
    match = _LEGACY_NAME_PATTERN.fullmatch(_read_dataset_name(root))
    if match is None:
        return None
    seed, *scene_counts = map(int, match.groups())
    return DatasetDescription(seed=seed, scene_counts=dict(zip(SPLIT_NAMES, scene_counts, strict=True)))


def generate_dataset(
    root: Path,
    seed: int = 0,
    scene_counts: Mapping[str, int] = DEFAULT_SCENE_COUNTS,
    split_names: Sequence[str] = SPLIT_NAMES,
) -> bool:
    """Write `split_names` of the dataset under `root`, or return False if they are there.

    The files do not depend on the order in which splits are generated. No user's file is ever replaced.
    """
    description = DatasetDescription(
        seed=seed, scene_counts=dict(scene_counts), pending_splits=list(SPLIT_NAMES)
    )
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / _LOCK_FILE):
        existing = [root / directory for directory in _OUTPUT_DIRECTORIES if (root / directory).exists()]
        if existing:
            stored = read_description(root) if len(existing) == len(_OUTPUT_DIRECTORIES) else None
            if stored is None or stored.dataset_name != description.dataset_name:
                hint = f"Choose another directory with --out, or delete {' and '.join(map(str, existing))}."
                raise OutputError(root, "the directory already holds a different or incomplete dataset", hint)
            description = stored
        new_splits = [name for name in description.pending_splits if name in split_names]
        if not new_splits:
            return False
        with _create_staging_directory(root) as staging:
            _write_splits(staging, description, new_splits)
            if existing:
                _merge_directories(staging, root)
            else:
                _install_directories(staging, root)
    return True


def generate_missing_split(root: Path, split_name: str) -> None:
    """Generate a held-out split alone, or all splits for "train", unless `root` has them."""
    split_names = SPLIT_NAMES if split_name == "train" else (split_name,)
    if not has_generated_dataset(root):
        generate_dataset(root, split_names=split_names)
    elif (root / DESCRIPTION_FILE).exists():
        description = read_description(root)
        if description and split_name in description.pending_splits:
            generate_dataset(root, description.seed, description.scene_counts, split_names)


def generate_edition_episodes(root: Path, edition: Edition) -> None:
    """Add the episodes of an edition that `generate_dataset` omits, for each split that lacks them."""
    directory = root / edition.generated_dataset_directory
    default_directories = {root / other.generated_dataset_directory for other in _get_train_episode_counts()}
    if directory in default_directories and directory.exists():
        return  # A deleted split would be replaced by other episodes, since the seeds differ.
    generation_edition = get_task(edition.task).get_generation_edition(edition)
    with FileLock(root / _LOCK_FILE), _create_staging_directory(root) as staging:
        description = read_description(root)
        pending_splits = description.pending_splits if description else []
        for split_name in SPLIT_NAMES:
            if split_name in pending_splits or (directory / split_name / f"{split_name}.json.gz").exists():
                continue
            write_episodes(
                sorted((root / _SCENES_DIRECTORY).glob(f"{split_name}-*.glb")),
                root / _SCENES_DIRECTORY.parent,
                generation_edition,
                _ON_DEMAND_TRAIN_EPISODE_COUNT if split_name == "train" else _HELD_OUT_EPISODE_COUNT,
                seed=0,
                output_path=staging / split_name / f"{split_name}.json.gz",
                dataset_name=description.dataset_name if description else _read_dataset_name(root),
            )
        OutputManifest(directory, _COMMAND).install_files(_list_files(staging))


@contextmanager
def _create_staging_directory(root: Path) -> Iterator[Path]:
    """Yield a temporary directory, so that an interruption leaves no partial output. Requires the lock."""
    for abandoned_directory in root.glob(f"{_STAGING_PREFIX}*"):
        shutil.rmtree(abandoned_directory)
    with tempfile.TemporaryDirectory(dir=root, prefix=_STAGING_PREFIX) as directory:
        yield Path(directory)


def _install_directories(staging: Path, root: Path) -> None:
    """Rename the staged directories of a new dataset, each with a manifest of its files."""
    for directory in _OUTPUT_DIRECTORIES:
        OutputManifest(staging / directory, _COMMAND).record_files(*_list_files(staging / directory))
    for directory in _OUTPUT_DIRECTORIES:
        (root / directory).parent.mkdir(parents=True, exist_ok=True)
        (staging / directory).rename(root / directory)


def _merge_directories(staging: Path, root: Path) -> None:
    """Move staged splits into a dataset. They stay pending until the last file, DESCRIPTION_FILE, moves."""
    for directory in _OUTPUT_DIRECTORIES:
        OutputManifest(root / directory, _COMMAND).install_files(_list_files(staging / directory))


def _list_files(directory: Path) -> dict[str, Path]:
    """Return the files under `directory` by relative name, with DESCRIPTION_FILE last."""
    paths = sorted(directory.rglob("*"), key=lambda path: path.name == DESCRIPTION_FILE.name)
    return {path.relative_to(directory).as_posix(): path for path in paths if path.is_file()}


def _read_dataset_name(root: Path) -> str:
    return str(read_document(root / _POINTNAV_DIRECTORY / "v1/val/val.json.gz").get(DATASET_NAME_KEY))


def _get_train_episode_counts() -> dict[Edition, int]:
    """Return the generated editions, with their episodes per train scene. The order seeds their sampling."""
    multion = load_edition("multion-2021")
    variants = [multion.replace_goal_count(goal_count) for goal_count in (1, 2, 5)]
    variants.append(load_edition("multion-2022"))
    return {load_edition("pointnav"): 1000, multion: 500, **dict.fromkeys(variants, 100)}


def _write_splits(root: Path, description: DatasetDescription, split_names: Sequence[str]) -> None:
    def write_episode_file(edition: Edition, name: str, episodes: list[JsonObject]) -> None:
        path = root / edition.generated_dataset_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        document = build_episode_document(edition, episodes, description.dataset_name)
        path.write_bytes(encode_document(document, path))

    (root / _SCENES_DIRECTORY).mkdir(parents=True)
    train_episode_counts = _get_train_episode_counts()
    agent_sizes = {(edition.embodiment.radius, edition.embodiment.height) for edition in train_episode_counts}
    index_episodes: dict[tuple[Edition, str], list[JsonObject]] = defaultdict(list)
    scene_keys = [(name, index) for name in split_names for index in range(description.scene_counts[name])]
    for split_name, scene_index in track_progress(scene_keys, "Generating houses", len(scene_keys)):
        scene_seed = (description.seed, SPLIT_NAMES.index(split_name), scene_index)
        mesh_path = root / _SCENES_DIRECTORY / f"{split_name}-{scene_index:03d}.glb"
        scene_id = f"{SCENE_PREFIX}{_SCENES_DIRECTORY.name}/{mesh_path.name}"
        _write_house(mesh_path, scene_seed, agent_sizes)
        for edition_seed, (edition, train_episode_count) in enumerate(train_episode_counts.items(), 1):
            count = train_episode_count if split_name == "train" else _HELD_OUT_EPISODE_COUNT
            agent_size = (edition.embodiment.radius, edition.embodiment.height)
            navmesh = read_navmesh(get_navmesh_path(mesh_path, *agent_size), *agent_size)
            rng = np.random.default_rng((*scene_seed, edition_seed))
            episodes = sample_episodes(navmesh, edition, scene_id, count, rng)
            if split_name == "train":  # habitat-baselines assigns scenes to workers by their content files.
                write_episode_file(edition, f"train/content/{mesh_path.stem}.json.gz", episodes)
            else:
                index_episodes[edition, split_name] += episodes
    for edition in train_episode_counts:
        for split_name in split_names:
            write_episode_file(
                edition, f"{split_name}/{split_name}.json.gz", index_episodes[edition, split_name]
            )
    pending_splits = [name for name in description.pending_splits if name not in split_names]
    description = description.model_copy(update={"pending_splits": pending_splits})
    (root / DESCRIPTION_FILE).write_bytes(description.serialize_json())


def _write_house(mesh_path: Path, seed: tuple[int, ...], agent_sizes: set[tuple[float, float]]) -> None:
    """Write a house's mesh, and its navmesh for each (radius, height) in `agent_sizes`."""
    from auxnav.simulator.procgen import generate_house  # Its libraries take a second to import.

    house = generate_house(seed)
    mesh_path.write_bytes(house.export_glb())
    for agent_size in agent_sizes:
        get_navmesh_path(mesh_path, *agent_size).write_bytes(house.export_navmesh(*agent_size))
