#!/usr/bin/env python3
"""Draws the results of with_duckdb.py as one chart: a row for each TPC suite and each workload.

    pip install matplotlib
    benches/chart.py docs/speed.png "TPC-H SF10=tpch.json" "TPC-DS SF1=tpcds.json" workloads.json

A file with a title is one row, of its total. Of a file without one, each query is a row.
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt


def seconds(query: dict[str, Any]) -> tuple[float, float, float]:
    return query["off"]["median_seconds"], query["on"]["median_seconds"], query["duckdb_seconds"]


def rows_of(argument: str) -> list[tuple[str, float, float, float]]:
    title, _, path = argument.rpartition("=")
    queries = json.loads(Path(path).read_text(encoding="utf-8-sig"))["queries"]
    queries = [query for query in queries if "duckdb_seconds" in query]
    if title:
        off, on, duck = map(sum, zip(*map(seconds, queries)))
        return [(title, off, on, duck)]
    rows = [(query["case"]["name"] + (" *" if query["off_failure"] else ""), *seconds(query)) for query in queries]
    return sorted(rows, key=lambda row: row[2] / row[1])


if len(sys.argv) < 3:
    sys.exit(__doc__)
names, stock, adaptive, duckdb = zip(*(row for argument in sys.argv[2:] for row in rows_of(argument)))
places = range(len(names))

figure, axes = plt.subplots(figsize=(11, 4.4), layout="constrained")
axes.axhline(1, color="#57606a", linewidth=1, label="stock DataFusion")
axes.bar(places, [off / on - 1 for off, on in zip(stock, adaptive)], bottom=1, color="#2f6fde", label="adaptive")
axes.plot(places, [off / duck for off, duck in zip(stock, duckdb)], "D", color="#e0a100", markersize=5, label="DuckDB")
axes.set_yscale("log")
axes.yaxis.set_major_formatter("{x:g}x")
axes.set_ylabel("speed against stock")
axes.set_xticks(places, names, rotation=55, ha="right", rotation_mode="anchor", fontsize=8)
axes.set_xlabel("* stock fails in the workload's memory pool, and is timed without a limit", fontsize=8)
axes.margins(x=0.01)
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(sys.argv[1], dpi=100)
