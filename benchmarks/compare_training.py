"""Compare the training speed of this installation and another one, in alternating runs."""

from __future__ import annotations

import argparse
import statistics
import sys

from bench import measure_training_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+", help="each a recipe and its overrides, as one argument")
    parser.add_argument("--baseline", required=True, metavar="PYTHON", help="has the other installation")
    parser.add_argument("--seconds", type=float, default=15, help="the duration of each run")
    parser.add_argument("--pairs", type=int, default=3, help="the number of runs of each installation")
    args = parser.parse_args()
    print("| Recipe | Steps/s | Baseline | Ratio | Range of ratios |\n|---|---|---|---|---|", flush=True)
    for recipe in args.recipes:
        rates = []
        baseline_rates = []
        for _ in range(args.pairs):
            baseline_rates.append(measure_training_rate(args.baseline, recipe, args.seconds)[0])
            rates.append(measure_training_rate(sys.executable, recipe, args.seconds)[0])
        ratios = [rate / baseline_rate for rate, baseline_rate in zip(rates, baseline_rates, strict=True)]
        print(
            f"| `{recipe}` | {statistics.median(rates):,.0f} | {statistics.median(baseline_rates):,.0f} "
            f"| {statistics.median(ratios):.2f}× | {min(ratios):.2f} to {max(ratios):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
