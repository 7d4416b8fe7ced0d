from pathlib import Path

from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.matterport_splits import TEST_SCAN_IDS, check_multion_val_scenes
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.episodes import make_multion_episode
from tests.helpers.rooms import create_room, write_episode_file, write_mesh, write_room_navmesh


def test_train_rejects_test_scans_as_multion_val(run_cli_expecting_error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split, scan_id, scale in (("train", "17DRP5sb8fy", 1), ("val", "2t7WUuJeko7", 2)):
        scene_id = f"mp3d/{scan_id}/{scan_id}.glb"
        mesh_path = write_mesh(Path("data/scene_datasets", scene_id), create_room() * scale)
        write_room_navmesh(mesh_path.with_suffix(".r0.10-h0.88.navmesh"), height=0.88)
        entry = {**make_multion_episode((1, 0, 1), red=(6, 0, 3)), "scene_id": scene_id}
        write_episode_file(Path(f"data/datasets/multinav/3_ON/{split}/{split}.json.gz"), entry)
    message = run_cli_expecting_error("train", "multion-mp3d", *TINY_OVERRIDES, "--steps", 32)
    assert "val.json.gz: the split's scenes are Matterport3D's test scans" in message
    assert not Path("runs").exists()


def test_check_multion_val_scenes_accepts_validation_scans():
    assert len(TEST_SCAN_IDS) == 18
    check_multion_val_scenes(Path("val.json.gz"), [Scene(Path("mp3d/2azQ1b91cZZ/2azQ1b91cZZ.glb"))])
