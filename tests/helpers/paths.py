"""The directories of the repository and of reference data."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
HABITAT_REFERENCE_DIRECTORY = REPOSITORY_ROOT / "tests/data/habitat_reference"
# Recordings on third-party scenes, whose licenses do not allow including them in the repository.
PUBLIC_REFERENCE_DIRECTORY = REPOSITORY_ROOT.parent / "shared/reference"
