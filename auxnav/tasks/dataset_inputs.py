"""A dataset as the input of a training run: its digests and its leakage check."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from auxnav.configs.edition import Edition
from auxnav.configs.recipe import DataSettings
from auxnav.tasks.dataset_loading import open_split
from auxnav.tasks.fingerprint import SplitFingerprint
from auxnav.tasks.leakage import check_leakage

TRAINING_SPLITS = ("train", "val")


class DatasetInputs:
    """The fingerprints of a dataset's splits, by split name."""

    def __init__(
        self, data: DataSettings, edition: Edition, split_names: Collection[str], is_required: bool
    ) -> None:
        """A missing split is omitted unless `is_required`, in which case it is generated or is an error."""
        self.splits = {
            name: SplitFingerprint(open_split(data, name, edition))
            for name in dict.fromkeys(split_names)
            if is_required or data.get_split_file(name, edition).exists()
        }
        self._passed_checks: set[bool] = set()  # The values of `allow_seen_scenes`.
        self.digests: dict[str, str] = {}
        for name, fingerprint in self.splits.items():
            self.digests |= fingerprint.compute_digests(name, edition.embodiment)
        self._is_complete = all(
            name in self.splits and self.splits[name].has_all_scenes for name in split_names
        )

    def has_matching_digests(self, stored_digests: Mapping[str, str]) -> bool:
        """Return whether all files exist and have the content of `stored_digests`, at any path."""
        return self._is_complete and self.digests.items() <= stored_digests.items()

    def check_leakage(self, allow_seen_scenes: bool) -> None:
        """Check every other split against train. A check that has passed is not repeated."""
        if allow_seen_scenes in self._passed_checks:
            return
        for name, fingerprint in self.splits.items():
            if name != "train":
                check_leakage(self.splits["train"], fingerprint, allow_seen_scenes)
        self._passed_checks.add(allow_seen_scenes)
