#!/usr/bin/env python3
"""Draws the benchmark's JSON results as a bar chart.

    pip install matplotlib
    benches/chart.py results.json docs/tpch.png
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

if len(sys.argv) != 3:
    sys.exit(__doc__)
results = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8-sig"))
queries = results["queries"]
series = {
    "stock DataFusion": [q["off"]["median_seconds"] for q in queries],
    "adaptive": [q["on"]["median_seconds"] for q in queries],
}
if all("duckdb_seconds" in q for q in queries):
    series["DuckDB"] = [q["duckdb_seconds"] for q in queries]

figure, axes = plt.subplots(figsize=(11, 3.6), layout="constrained")
for offset, ((name, seconds), colour) in enumerate(zip(series.items(), ["#9aa5b1", "#2f6fde", "#e0a100"])):
    axes.bar([n + offset * 0.28 for n in range(len(queries))], seconds, 0.28, label=name, color=colour)
axes.set_xticks([n + 0.14 * (len(series) - 1) for n in range(len(queries))], [q["case"]["name"] for q in queries])
axes.set_ylabel(f"median seconds, {results['cores']} cores")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(sys.argv[2], dpi=100)
