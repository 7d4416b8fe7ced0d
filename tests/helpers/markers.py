"""Skip conditions."""

import pytest

from auxnav.simulator.habitat import is_installed
from tests.helpers.paths import PUBLIC_REFERENCE_DIRECTORY

needs_public_reference = pytest.mark.skipif(
    not PUBLIC_REFERENCE_DIRECTORY.exists(), reason="the public reference files are absent"
)
needs_habitat = pytest.mark.skipif(not is_installed(), reason="habitat-sim is not installed")
BACKENDS = ["builtin", pytest.param("habitat", marks=needs_habitat)]
