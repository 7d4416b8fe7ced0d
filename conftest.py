"""Sets the environment variables that numba, torch and onnxruntime read on import."""

import auxnav.submission.runtime  # noqa: F401 (disables onnxruntime's telemetry)
from auxnav.common.threads import limit_threads

limit_threads()
