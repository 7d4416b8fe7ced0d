"""The `buildings` dataset, in habitat-lab's directory layout. Each file is generated on its first use.

A file's content depends only on the dataset's seed and on its own name, so concurrent processes may generate
any files in any order. An existing file is never replaced.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from auxnav.common.atomic_write import remove_partial_writes, write_atomically
from auxnav.common.errors import DatasetError, OutputError, translate_write_errors
from auxnav.common.file_lock import lock_file
from auxnav.common.paths import expand_user_path
from auxnav.common.progress import track_progress
from auxnav.common.threads import get_usable_core_count
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.navmesh.file_format import DEFAULT_AGENT_SIZE_M
from auxnav.simulator.navmesh.file_resolution import get_navmesh_path
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.render.scene_loader import load_stage_mesh
from auxnav.simulator.scene_resolution import SCENE_PREFIX, Scene
from auxnav.simulator.worker import WorkerPool
from auxnav.tasks.building_episodes import DEFAULT_MIX, SUBSET_MIXES, sample_building_episodes
from auxnav.tasks.dataset import DatasetSplit, EpisodeShard, read_shard
from auxnav.tasks.dataset_generation import DESCRIPTION_FILE, SPLIT_NAMES, DatasetDescription
from auxnav.tasks.episode_io import JsonObject, encode_document
from auxnav.tasks.episode_sampling import build_episode_document
from auxnav.tasks.episodes import Episodes, concatenate_episodes
from auxnav.tasks.task import get_task

DEFAULT_BUILDING_COUNTS = {"train": 2000, "val": 24, "test": 24}

_PRESET = DataSettings(preset="buildings")
_SCENES_DIRECTORY = Path("scene_datasets/buildings")
_DESCRIPTION_FILE = _SCENES_DIRECTORY / DESCRIPTION_FILE.name
_EDITION_NAMES = ("pointnav", "multion-2021", "multion-2022")  # Those that `auxnav data generate` writes.
# Per scene.
_TRAIN_EPISODE_COUNT = 250
_HELD_OUT_EPISODE_COUNT = 50

_EVALUATED_TRAIN_SCENE_COUNT = 24
_MAX_WORKER_COUNT = 8
_MIN_SCENES_PER_WORKER = 8  # A worker takes as long to start as a few scenes.


def list_split_names(edition: Edition) -> list[str]:
    """Return train, val and test, and for PointNav the subsets of the held-out ones, such as `val-far`."""
    subsets = SUBSET_MIXES if get_task(edition.task).supports_cross_floor_episodes else {}
    return [*SPLIT_NAMES, *(f"{name}-{subset}" for name in SPLIT_NAMES[1:] for subset in subsets)]


@dataclass(frozen=True)
class BuildingDataset:
    """The dataset in the data directory `root`."""

    root: Path
    description: DatasetDescription

    @classmethod
    def read(cls, root: Path) -> BuildingDataset | None:
        """Return None if `root` has no such dataset."""
        path = root / _DESCRIPTION_FILE
        if not path.exists():
            return None
        hint = "Restore the file, or generate the dataset again."
        return cls(root, DatasetDescription.read_file(path, "dataset description", hint, DatasetError))

    @classmethod
    def create(
        cls, root: Path, seed: int = 0, scene_counts: Mapping[str, int] = DEFAULT_BUILDING_COUNTS
    ) -> BuildingDataset:
        """Write only the description, unless it exists. Raise `OutputError` if `root` has other buildings."""
        description = DatasetDescription(preset="buildings", seed=seed, scene_counts=dict(scene_counts))
        with translate_write_errors(root):
            root.mkdir(parents=True, exist_ok=True)
        with lock_file(root / ".buildings.lock"):
            stored = cls.read(root)
            directories = [root / _SCENES_DIRECTORY, *sorted(root.glob("datasets/*/buildings"))]
            existing = [str(directory) for directory in directories if any(directory.glob("[!.]*"))]
            if stored is None and not existing:
                write_atomically(root / _DESCRIPTION_FILE, description.serialize_json())
            elif stored is None or stored.description != description:
                names = " and ".join(existing) or directories[0]
                hint = f"Choose another directory with --out, or delete {names}."
                raise OutputError(root, "the directory already holds a different or incomplete dataset", hint)
        return cls(root, description)

    def generate_default_editions(self, includes_train_scenes: bool) -> None:
        for edition in map(load_edition, _EDITION_NAMES):
            for split_name in list_split_names(edition):
                self.generate_split(split_name, edition)
            if includes_train_scenes:
                scene_indices = range(self.description.scene_counts["train"])
                calls = [partial(self.generate_train_shard, index, edition) for index in scene_indices]
                list(self._run_calls(calls, f"Generating train buildings for {edition.name}"))

    def generate_split(self, split_name: str, edition: Edition) -> None:
        """Write the split's index file if it is missing. That of train is empty, and needs no scene."""
        path = self.get_split_directory(split_name, edition) / f"{split_name}.json.gz"

        def build_content() -> bytes:
            scene_count = (
                0 if split_name == "train" else self.description.scene_counts[split_name.split("-")[0]]
            )
            calls = [
                partial(self._sample_episodes, split_name, index, edition) for index in range(scene_count)
            ]
            episode_lists = self._run_calls(calls, f"Generating {split_name} buildings for {edition.name}")
            return self._encode_episodes(
                [entry for entries in episode_lists for entry in entries], edition, path
            )

        _write_missing_file(path, build_content)

    def generate_train_shard(self, scene_index: int, edition: Edition) -> None:
        """Write those of a train scene's mesh, navmesh and content file that are missing."""
        self._generate_scene("train", scene_index, _get_generation_edition(edition))
        path = self.get_content_path(scene_index, edition)
        _write_missing_file(
            path,
            lambda: self._encode_episodes(
                self._sample_episodes("train", scene_index, edition), edition, path
            ),
        )

    def get_split_directory(self, split_name: str, edition: Edition) -> Path:
        return self.root / _PRESET.get_generated_directory(edition) / split_name

    def get_content_path(self, scene_index: int, edition: Edition) -> Path:
        stem = self.get_mesh_path("train", scene_index).stem
        return self.get_split_directory("train", edition) / "content" / f"{stem}.json.gz"

    def get_mesh_path(self, split_name: str, scene_index: int) -> Path:
        return self.root / _SCENES_DIRECTORY / f"{split_name}-{scene_index:04d}.glb"

    def _generate_scene(self, split_name: str, scene_index: int, edition: Edition) -> Path:
        """Write the mesh and the navmesh for `edition` if they are missing, and return the navmesh's path."""
        mesh_path = self.get_mesh_path(split_name, scene_index)
        _write_missing_file(mesh_path, partial(_build_mesh, self.description.seed, split_name, scene_index))
        agent_size = (edition.embodiment.radius, edition.embodiment.height)
        navmesh_path = get_navmesh_path(mesh_path, *agent_size)
        _write_missing_file(navmesh_path, partial(_build_navmesh, mesh_path, agent_size))
        return navmesh_path

    def _sample_episodes(self, split_name: str, scene_index: int, edition: Edition) -> list[JsonObject]:
        edition = _get_generation_edition(edition)
        scene_split, _, subset = split_name.partition("-")
        navmesh_path = self._generate_scene(scene_split, scene_index, edition)
        mesh_path = self.get_mesh_path(scene_split, scene_index)
        directory = _PRESET.get_generated_directory(edition) / split_name
        return sample_building_episodes(
            read_navmesh(navmesh_path, edition.embodiment.radius, edition.embodiment.height),
            edition,
            f"{SCENE_PREFIX}{_SCENES_DIRECTORY.name}/{mesh_path.name}",
            _TRAIN_EPISODE_COUNT if split_name == "train" else _HELD_OUT_EPISODE_COUNT,
            SUBSET_MIXES.get(subset, DEFAULT_MIX),
            np.random.default_rng(
                (self.description.seed, zlib.crc32(directory.as_posix().encode()), scene_index)
            ),
        )

    def _encode_episodes(self, episodes: list[JsonObject], edition: Edition, path: Path) -> bytes:
        return encode_document(build_episode_document(edition, episodes, self.description.dataset_name), path)

    def _run_calls[Result](self, calls: Sequence[Callable[[], Result]], label: str) -> Iterator[Result]:
        """Yield the results in order, with a progress bar. Enough calls are distributed over processes."""
        worker_count = min(get_usable_core_count(), _MAX_WORKER_COUNT, len(calls) // _MIN_SCENES_PER_WORKER)
        with closing(WorkerPool("the scene generator", worker_count)) as pool:
            if worker_count > 1:
                calls = [pool.submit_call(self.root, call).result for call in calls]
            for call in track_progress(calls, label, len(calls)):
                yield call()


class OnDemandSplit(DatasetSplit):
    """The train split. Its shards do not depend on which of their files have been generated."""

    is_on_demand = True

    def __init__(self, dataset: BuildingDataset, scenes_directory: Path, edition: Edition) -> None:
        index_path = dataset.get_split_directory("train", edition) / "train.json.gz"
        super().__init__(index_path, scenes_directory, edition.task)
        self.content_files = []
        self._dataset = dataset
        self._edition = edition

    @cached_property
    def shards(self) -> list[EpisodeShard]:
        dataset = self._dataset
        directory = expand_user_path(self.reader.scenes_directory) / _SCENES_DIRECTORY.name
        return [
            EpisodeShard(
                Scene(directory / dataset.get_mesh_path("train", index).name),
                dataset.get_content_path(index, self._edition),
                partial(dataset.generate_train_shard, index, self._edition),
            )
            for index in range(dataset.description.scene_counts["train"])
        ]

    def read_all_episodes(self) -> Episodes:
        """Return the episodes of only the first scenes, since generating all would take an hour."""
        shards = self.shards[:_EVALUATED_TRAIN_SCENE_COUNT]
        episodes = concatenate_episodes(
            [read_shard(self.reader, shard, _TRAIN_EPISODE_COUNT, 0)[0] for shard in shards]
        )
        return replace(
            episodes, dataset_name=f"{episodes.dataset_name}, the first {len(shards)} train scenes"
        )


def _get_generation_edition(edition: Edition) -> Edition:
    """Return one edition for all those that share a directory."""
    default = load_edition(edition.task_spec.default_edition)
    if edition.generated_dataset_directory == default.generated_dataset_directory:
        return default
    return get_task(edition.task).get_generation_edition(edition)


def _write_missing_file(path: Path, build_content: Callable[[], bytes]) -> None:
    """Of the processes that need `path`, one builds it and the others wait."""
    if path.exists():
        return
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with lock_file(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            remove_partial_writes(path)
            write_atomically(path, build_content())


def _build_mesh(seed: int, split_name: str, scene_index: int) -> bytes:
    from auxnav.simulator import procgen  # Its libraries take a second to import.

    building_type = procgen.BUILDING_TYPE_CYCLE[scene_index % len(procgen.BUILDING_TYPE_CYCLE)]
    styles = procgen.STYLES_BY_SPLIT[split_name]
    scene_seed = (seed, SPLIT_NAMES.index(split_name), scene_index)
    return procgen.export_building_glb(
        procgen.generate_building(scene_seed, building_type, styles[scene_index % len(styles)])
    )


def _build_navmesh(mesh_path: Path, agent_size: tuple[float, float]) -> bytes:
    """The file's name has only the agent's size, so that also determines the rule."""
    from auxnav.simulator.navmesh.builder import build_navmesh  # Most runs build nothing.

    triangles, bounds = load_stage_mesh(Scene(mesh_path))
    rule: NavmeshBuilder = "habitat-0.3.4" if agent_size == DEFAULT_AGENT_SIZE_M else "habitat-0.3.3"
    return build_navmesh(triangles, *agent_size, rule, bounds)
