"""Detects MultiON data whose `val` split is the test set of the published results."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from auxnav.common.errors import DatasetError
from auxnav.simulator.scene_resolution import Scene

# Matterport3D's test split. The download of Wani et al. (2020) calls its episodes in these scans `val`.
# fmt: off
TEST_SCAN_IDS = frozenset({
    "2t7WUuJeko7", "5ZKStnWn8Zo", "ARNzJeq3xxb", "fzynW3qQPVF", "gxdoqLR6rwA", "gYvKGZ5eRqb",
    "jtcxE69GiFV", "pa4otMbVnkk", "q9vSo1VnCiC", "RPmz2sHmrrY", "rqfALeAoiTq", "UwV83HsGsw3",
    "Vt2qJdWjCF2", "wc2JMjhGNzB", "WYY7iVyf5p8", "YFuZgdQ5vWj", "yqstnuAEVhm", "YVUC4YcDtcY",
})
# fmt: on


def check_multion_val_scenes(val_path: Path, scenes: Collection[Scene]) -> None:
    """Raise `DatasetError` if every validation scene is a Matterport3D test scan."""
    if scenes and all(scene.path.stem in TEST_SCAN_IDS for scene in scenes):
        raise DatasetError(
            val_path,
            "the split's scenes are Matterport3D's test scans, "
            "so best.safetensors would be selected on the test set",
            "Use the MultiON splits of Marza et al., in which this file is the test split.",
        )
