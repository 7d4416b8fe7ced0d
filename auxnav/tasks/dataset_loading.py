"""Opens the split that a recipe's data settings name, generating a preset's files on first use."""

from __future__ import annotations

from pathlib import Path

from auxnav.common.errors import DatasetError
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import DataSettings
from auxnav.tasks.building_dataset import BuildingDataset, OnDemandSplit, list_split_names
from auxnav.tasks.dataset import DatasetSplit
from auxnav.tasks.dataset_generation import SPLIT_NAMES, generate_edition_episodes, generate_missing_split
from auxnav.tasks.episodes import Episodes

_DEFAULT_ROOT = Path("data")


def open_split(data: DataSettings, split_name: str, edition: Edition) -> DatasetSplit:
    """Read the split's index file. Nothing is written unless a generated dataset lacks that file."""
    index_path = data.get_split_file(split_name, edition)
    if buildings := _find_buildings(data, index_path, edition):
        return _open_building_split(buildings, index_path, Path(data.scenes), edition)
    if data.is_default and split_name in SPLIT_NAMES:
        generate_missing_split(_DEFAULT_ROOT, split_name)
        if not index_path.exists():
            generate_edition_episodes(_DEFAULT_ROOT, edition)
    if not index_path.exists():
        existing_names = [name for name in SPLIT_NAMES if data.get_split_file(name, edition).exists()]
        if existing_names:
            hint = f"The dataset has the splits: {', '.join(existing_names)}."
            raise DatasetError(index_path, "no such episode file", hint)
    return DatasetSplit(index_path, Path(data.scenes), edition.task)


def generate_building_sample(data: DataSettings, split_name: str, edition: Edition) -> None:
    """Give a split of generated buildings at least one episode file with content. Ignore other datasets."""
    buildings = _find_buildings(data, data.get_split_file(split_name, edition), edition)
    if buildings and open_split(data, split_name, edition).is_on_demand:
        buildings.generate_train_shard(0, edition)


def _find_buildings(data: DataSettings, index_path: Path, edition: Edition) -> BuildingDataset | None:
    """Return the preset's dataset, or that in any other data directory which `index_path` points into."""
    if data.is_default and data.preset == "buildings":
        return BuildingDataset.read(_DEFAULT_ROOT) or BuildingDataset.create(_DEFAULT_ROOT)
    split_name = index_path.parent.name
    directory = DataSettings(preset="buildings").get_generated_directory(edition)
    suffix = (*directory.parts, split_name, f"{split_name}.json.gz")
    if index_path.parts[-len(suffix) :] != suffix:
        return None
    return BuildingDataset.read(index_path.parents[len(suffix) - 1])


def _open_building_split(
    dataset: BuildingDataset, index_path: Path, scenes_directory: Path, edition: Edition
) -> DatasetSplit:
    split_name = index_path.parent.name
    if split_name in list_split_names(edition):
        dataset.generate_split(split_name, edition)
    elif not index_path.exists():
        hint = f"The dataset has the splits: {', '.join(list_split_names(edition))}."
        raise DatasetError(index_path, "no such episode file", hint)
    if split_name == "train":
        return OnDemandSplit(dataset, scenes_directory, edition)
    return DatasetSplit(index_path, scenes_directory, edition.task)


def load_split(data: DataSettings, split_name: str, edition: Edition) -> Episodes:
    """Return all episodes of the split."""
    return open_split(data, split_name, edition).read_all_episodes()
