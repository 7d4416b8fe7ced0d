"""Write PointNav splits in generated houses that are subdivided to 500,000 triangles each."""

from __future__ import annotations

import argparse
from pathlib import Path

from loky import get_reusable_executor
from synthetic_scenes import write_dense_scene

from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.scene_episodes import write_episodes

_EPISODES_PER_SCENE = 500


def write_dense_splits(output_directory: Path, scene_count: int) -> list[str]:
    """`scene_count` distinct train scenes and one val scene. Returns the overrides that select them."""
    edition = load_edition("pointnav")
    if not (output_directory / "val.json.gz").exists():
        houses = [
            scene.path for scene in load_split(DataSettings(), "val", edition).scene_list[: scene_count + 1]
        ]
        paths = [output_directory / house.name for house in houses]
        output_directory.mkdir(parents=True, exist_ok=True)
        list(get_reusable_executor().map(write_dense_scene, houses, paths))
        for split, scenes in (("train", paths[1:]), ("val", paths[:1])):
            file = output_directory / f"{split}.json.gz"
            write_episodes(scenes, output_directory, edition, _EPISODES_PER_SCENE, 0, file)
    return [f"data.episodes={output_directory}/{{split}}.json.gz", f"data.scenes={output_directory}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("data/dense"))
    parser.add_argument("--scenes", type=int, default=12)
    arguments = parser.parse_args()
    print(*write_dense_splits(arguments.out, arguments.scenes))


if __name__ == "__main__":
    main()
