"""Evaluates the export in build/submission under benchmark.yaml, and writes the metrics to metrics.json."""

import json
import sys
from pathlib import Path

import habitat

sys.path.append("build/submission")
from runtime.benchmark import BenchmarkAgent

metrics = habitat.Benchmark("benchmark.yaml").evaluate(BenchmarkAgent("build/submission/agent"))
Path("metrics.json").write_text(json.dumps({key: float(value) for key, value in metrics.items()}))
