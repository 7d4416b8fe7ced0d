"""A counter-based random generator: each value is a hash of the seed, the episode, the step and a counter.

No state is shared between environments, so noise depends on neither the episode order nor the batch, and a
CUDA graph replays it correctly. A key is an int64 whose multiplications wrap around.
"""

from __future__ import annotations

import hashlib
import zlib

import numpy as np

from auxnav.common.array_namespace import Array, Device
from auxnav.simulator.array_backend import Mask, assign_masked, cast_array, make_zeros, to_device
from auxnav.simulator.jit import inline_device_function
from auxnav.tasks.episodes import Episodes

ACTUATION_STREAM, RGB_STREAM, DEPTH_STREAM = range(3)
_STREAM_COUNT = 3

# SplitMix64's increment and multipliers (Steele, Lea and Flood 2014), as signed integers.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - (1 << 64)
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - (1 << 64)
_SECOND_MULTIPLIER = 0x94D049BB133111EB - (1 << 64)
_MANTISSA_MASK = (1 << 52) - 1
_SEED_LIMIT = 1 << 62


def derive_keys(keys: Array, counters: Array) -> Array:
    """Hash int64 `keys` with int64 `counters`, which broadcast, into 64 uniformly distributed bits each.

    The masks make the shifts logical: torch has no uint64 arithmetic.
    """
    bits = keys ^ ((counters + 1) * _GOLDEN_GAMMA)
    bits = (bits ^ ((bits >> 30) & 0x3FFFFFFFF)) * _FIRST_MULTIPLIER
    bits = (bits ^ ((bits >> 27) & 0x1FFFFFFFFF)) * _SECOND_MULTIPLIER
    return bits ^ ((bits >> 31) & 0x1FFFFFFFF)


derive_key_in_kernel = inline_device_function(derive_keys)


def convert_to_uniform(keys: Array) -> Array:
    """Return a float64 sample in [0, 1) for each of `keys`."""
    return cast_array(keys & _MANTISSA_MASK, float) / (_MANTISSA_MASK + 1)


def compute_episode_keys(episodes: Episodes, seed: int) -> np.ndarray:
    """Hash `seed` with each episode's id, start position and first goal.

    The row and the scene id are omitted, since they change with the sample and with the directory layout.
    """
    seed_key = np.frombuffer(hashlib.sha256(str(seed).encode()).digest(), "<i8", count=1)
    id_checksums = [zlib.crc32(ascii(episode_id).encode()) for episode_id in episodes.episode_ids.tolist()]
    keys = derive_keys(seed_key, np.array(id_checksums, np.int64))
    positions = np.hstack([episodes.start_positions, episodes.object_positions[:, 0]]).astype(np.float32)
    for coordinate_bits in positions.view(np.int32).astype(np.int64).T:
        keys = derive_keys(keys, coordinate_bits)
    return keys


class NoiseKeys:
    """The key of each environment's running episode.

    By default an episode has the same noise whenever and wherever it runs, as evaluation and replay need.
    """

    def __init__(self, seed: int, env_count: int, device: Device) -> None:
        self._seed = seed
        self._device = device
        self._keys = make_zeros(env_count, np.int64, device)
        # A nonzero salt is incremented at each reset, so that a repeated episode has new noise.
        self._salts = make_zeros(env_count, np.int64, device)

    def set_episodes(self, episodes: Episodes) -> None:
        self._episode_keys = to_device(compute_episode_keys(episodes, self._seed), self._device)

    def randomize_environments(self, env_indices: np.ndarray, rng: np.random.Generator) -> None:
        """Give every later episode in `env_indices` independent noise, which `rng` determines."""
        salts = rng.integers(1, _SEED_LIMIT, len(env_indices))
        self._salts[to_device(env_indices, self._device)] = to_device(salts, self._device)

    def start_episodes(self, env_indices: Array, episode_indices: Array, reset_mask: Mask) -> None:
        salts = self._salts[env_indices]
        keys = derive_keys(self._episode_keys[episode_indices], salts)
        assign_masked(self._keys, env_indices, reset_mask, keys)
        assign_masked(self._salts, env_indices, reset_mask, salts + (salts != 0))

    def derive_step_keys(self, env_indices: Array, step_counts: Array, stream: int) -> Array:
        """Return the (N,) keys of one noise model, such as RGB_STREAM, after `step_counts` actions."""
        return derive_keys(self._keys[env_indices], step_counts * _STREAM_COUNT + stream)
