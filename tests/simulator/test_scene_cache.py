"""The disk cache of BVHs and shading data."""

import os
import shutil
import time

import numpy as np
import pytest

from auxnav.common.errors import ConfigError
from auxnav.simulator.render.scene_loader import prepare_scene
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.scene_files import encode_image, render_view, write_json, write_textured_quad

TEXTURE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
BVH_SUFFIX = ".tree.npz"
SHADING_SUFFIX = ".surfaces.npz"


@pytest.fixture
def list_entries(tmp_path, monkeypatch):
    """Use an empty cache. Return a function that maps the paths of its entries to their inodes."""
    monkeypatch.setenv("AUXNAV_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("AUXNAV_SCENE_CACHE_GIB", raising=False)

    def list_inodes(suffix=".npz"):
        return {path: path.stat().st_ino for path in tmp_path.glob(f"cache/scenes/*{suffix}")}

    return list_inodes


def write_cacheable_scene(path, texture=TEXTURE):
    """Write a quad, padded to the minimum file size that is cached."""
    return write_textured_quad(path, encode_image(texture), extra=[bytes(1 << 20)])


def test_cache_entry_is_reused_until_file_or_transform_changes(tmp_path, list_entries):
    path = write_cacheable_scene(tmp_path / "a.glb")
    expected = render_view(path)["rgb"]
    entries = list_entries()
    assert len(entries) == 2
    np.testing.assert_array_equal(render_view(path)["rgb"], expected)
    assert list_entries() == entries

    write_cacheable_scene(path, TEXTURE // 2)
    np.testing.assert_allclose(render_view(path)["rgb"], expected / 2, atol=3)
    assert list_entries().keys() == entries.keys()

    write_json(tmp_path / "a.stage_config.json", render_asset="a.glb", up=[0, 0, 1], front=[0, -1, 0])
    assert not render_view(path)["depth"].any(), "the quad is now behind the camera"


@pytest.mark.parametrize("offset_fraction", [0, 0.3, 0.5, 0.7, 0.99])
def test_cache_entry_is_rebuilt_if_damaged(tmp_path, list_entries, offset_fraction):
    scene_path = write_cacheable_scene(tmp_path / "a.glb")
    expected = render_view(scene_path)
    for entry_path in list_entries():
        content = bytearray(entry_path.read_bytes())
        offset = int(offset_fraction * len(content))
        content[offset : offset + 40] = b"\x7f" * 40
        entry_path.write_bytes(content)
    np.testing.assert_equal(render_view(scene_path), expected)


def test_full_cache_prefers_bvhs_and_stops_growing_until_entries_expire(tmp_path, list_entries, monkeypatch):
    limit_bytes = 120_000
    monkeypatch.setenv("AUXNAV_SCENE_CACHE_GIB", str(limit_bytes / 2**30))
    scenes = [Scene(write_cacheable_scene(tmp_path / f"{index}.glb")) for index in range(55)]
    for scene in scenes[:5]:
        prepare_scene(scene, needs_rgb=True)
    assert len(list_entries(BVH_SUFFIX)) == 5
    assert len(list_entries(SHADING_SUFFIX)) == 1

    for scene in scenes:
        prepare_scene(scene, needs_rgb=True)
    entries = list_entries()
    assert not list_entries(SHADING_SUFFIX)
    assert 0.9 * limit_bytes < sum(path.stat().st_size for path in entries) <= limit_bytes
    prepare_scene(scenes[-1], needs_rgb=True)
    assert list_entries() == entries

    expired_time = time.time() - 15 * 24 * 3600
    for path in entries:
        os.utime(path, (expired_time, expired_time))
    prepare_scene(scenes[0], needs_rgb=False)
    prepare_scene(scenes[-1], needs_rgb=False)
    assert len(list_entries()) == 2
    assert len(list_entries().keys() & entries.keys()) == 1


def test_cache_deletes_partial_entries_but_no_user_files(tmp_path, list_entries):
    cache_directory = tmp_path / "cache/scenes"
    cache_directory.mkdir(parents=True)
    partial_path = cache_directory / f"{'0' * 24}.tree.partial"
    partial_path.touch()
    scene_path = write_cacheable_scene(cache_directory / "a.glb")
    os.utime(scene_path, (0, 0))
    assert render_view(scene_path)["rgb"].any()
    assert scene_path.exists()
    assert not partial_path.exists()


def test_cache_writes_nothing_to_a_nearly_full_disk(tmp_path, list_entries, monkeypatch):
    disk_usage = shutil.disk_usage(tmp_path)._replace(total=500 << 30, free=9 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    assert render_view(write_cacheable_scene(tmp_path / "a.glb"))["rgb"].any()
    assert not list_entries()


def test_cache_rejects_non_numeric_size_limit(tmp_path, list_entries, monkeypatch):
    monkeypatch.setenv("AUXNAV_SCENE_CACHE_GIB", "8G")
    with pytest.raises(ConfigError, match="AUXNAV_SCENE_CACHE_GIB: '8G' is not a size"):
        prepare_scene(Scene(write_cacheable_scene(tmp_path / "a.glb")), needs_rgb=False)
