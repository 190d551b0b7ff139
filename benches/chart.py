#!/usr/bin/env python3
"""Draws the benchmark's results as one chart, with a bar for each file's total time.

    pip install matplotlib
    benches/chart.py docs/speed.png "TPC-H SF10=tpch.json" "TPC-H SF1, object store=remote.json"

A file that with_duckdb.py has written gets a mark for DuckDB too.
"""

import json
import math
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def row_of(argument: str) -> tuple[str, float, float]:
    """Its title, and our speed and DuckDB's against stock."""
    title, _, path = argument.rpartition("=")
    queries = json.loads(Path(path).read_text(encoding="utf-8-sig"))["queries"]
    off, on = (sum(query[side]["median_seconds"] for query in queries) for side in ("off", "on"))
    return title, off / on, off / sum(query.get("duckdb_seconds", math.nan) for query in queries)


if len(sys.argv) < 3:
    sys.exit(__doc__)
names, adaptive, duckdb = zip(*map(row_of, sys.argv[2:]))

figure, axes = plt.subplots(figsize=(9, 1 + 0.42 * len(names)), layout="constrained")
axes.axvline(1, color="#57606a", linewidth=1, zorder=0, label="stock DataFusion")
bars = axes.barh(names, adaptive, height=0.6, color="#2f6fde", label="adaptive")
axes.bar_label(bars, fmt="{:.1f}x", label_type="center", color="white", weight="bold")
axes.plot(duckdb, names, "D", color="#e0a100", markersize=6, label="DuckDB")
axes.invert_yaxis()
axes.xaxis.set_major_formatter("{x:g}x")
axes.set_xlabel("speed against stock")
axes.margins(x=0.08)
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="upper right")
figure.savefig(sys.argv[1], dpi=100)
