#!/usr/bin/env python3
"""Runs the benchmark, then DuckDB on the same files and queries.

    pip install duckdb
    benches/with_duckdb.py target/release/datafusion-aqe-bench tpch --scale 10 --json results.json
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb


def median_seconds(case, iterations):
    with duckdb.connect() as db:
        for table in Path(case["folder"]).iterdir():
            db.read_parquet(str(table / "*.parquet")).create_view(table.name)
        statements = db.extract_statements(case["sql"])
        last = max(i for i, s in enumerate(statements) if s.type == duckdb.StatementType.SELECT)
        for statement in statements[:last]:
            db.execute(statement)
        times = []
        for _ in range(iterations):
            start = time.perf_counter()
            db.execute(statements[last]).fetchall()
            times.append(time.perf_counter() - start)
        return statistics.median(times)


def main(command):
    if not {"tpch", "tpcds"} & set(command):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        if "--json" not in command[:-1]:
            command += ["--json", str(Path(folder) / "results.json")]
        results_file = Path(command[command.index("--json") + 1])
        if status := subprocess.run(command).returncode:
            sys.exit(status)
        results = json.loads(results_file.read_text(encoding="utf-8"))

        print(f"\n{'query':<8}{'off ms':>10}{'on ms':>10}{'DuckDB ms':>11}")
        rows = []
        for query in results["queries"]:
            name = query["case"]["name"]
            try:
                query["duckdb_seconds"] = median_seconds(query["case"], len(query["on"]["seconds"]))
            except duckdb.Error as error:
                print(f"{name:<8} left out of all three totals: {str(error).splitlines()[0]}")
                continue
            off, on, duck = query["off"]["median_seconds"], query["on"]["median_seconds"], query["duckdb_seconds"]
            rows.append((off, on, duck))
            print(f"{name:<8}{off * 1e3:>10.1f}{on * 1e3:>10.1f}{duck * 1e3:>11.1f}")
        results_file.write_text(json.dumps(results, indent=2), encoding="utf-8")

    for column, name in enumerate(["off", "on", f"DuckDB {duckdb.__version__}"] if rows else []):
        total = sum(row[column] for row in rows)
        mean = statistics.geometric_mean(row[0] / row[column] for row in rows)
        print(f"{name}: total {total:.2f} s, {sum(row[0] for row in rows) / total:.2f}x; geometric mean {mean:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
