"""`ScenePool` against a loader that records its contents."""

from hypothesis import given
from hypothesis import strategies as st

from auxnav.simulator.scene_pool import ScenePool
from auxnav.simulator.scene_resolution import Scene

SCENE_COUNT = 5
SCENE_INDICES = st.integers(0, SCENE_COUNT - 1)
OPERATIONS = st.one_of(
    st.tuples(st.sampled_from(["set_resident_scenes", "load_scenes"]), st.lists(SCENE_INDICES)),
    st.tuples(st.just("prefetch_scene"), SCENE_INDICES),
)


class RecordingLoader:
    def __init__(self):
        self.loaded = set()
        self.prefetched = set()
        self.checked_scenes = []

    def check_scene(self, scene):
        self.checked_scenes.append(scene)

    def load_scene(self, scene_index, scene):
        assert scene_index not in self.loaded
        self.prefetched.discard(scene_index)
        self.loaded.add(scene_index)

    def prefetch_scene(self, scene_index, scene):
        assert scene_index not in self.loaded
        assert not self.prefetched
        self.prefetched.add(scene_index)
        return True

    def unload_scenes(self, scene_indices):
        assert set(scene_indices) <= self.loaded | self.prefetched
        self.loaded -= set(scene_indices)
        self.prefetched -= set(scene_indices)

    def has_capacity(self, resident_count):
        return resident_count < 3


def test_register_scenes_gives_stable_indices_and_checks_each_scene_once(
    edition, corridor_scene, two_story_scene
):
    loader = RecordingLoader()
    pool = ScenePool(edition.embodiment, edition.navmesh_builder, loader)
    corridor = Scene(corridor_scene)
    house = Scene(two_story_scene)

    assert pool.register_scenes([house, corridor, house]).tolist() == [0, 1, 0]
    assert pool.register_scenes([corridor]).tolist() == [1]
    assert loader.checked_scenes == [house, corridor]
    assert not loader.loaded


@given(st.lists(OPERATIONS, max_size=12))
def test_scene_pool_keeps_exactly_the_requested_scenes_resident(edition, operations):
    loader = RecordingLoader()
    pool = ScenePool(edition.embodiment, edition.navmesh_builder, loader)
    pool.scenes = [None] * SCENE_COUNT
    expected = set()
    for name, argument in operations:
        getattr(pool, name)(argument)
        if name == "set_resident_scenes":
            expected = set(argument)
        elif name == "load_scenes":
            expected |= set(argument)
        else:
            assert argument in loader.prefetched | expected
        assert loader.loaded == expected
        assert pool.has_capacity() == (len(expected) < 3)
