"""The code that runs an exported agent. It needs Python 3.6, NumPy and onnxruntime, and not auxnav."""

import os

# Recent onnxruntime builds send telemetry to Microsoft, unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
