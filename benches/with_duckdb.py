#!/usr/bin/env python3
"""Runs the benchmark, then DuckDB on the same files and queries, with the same memory limit.

    pip install duckdb
    benches/with_duckdb.py target/release/datafusion-aqe-bench tpch --scale 10 --json results.json

With --duckdb-loads-tables, it first loads the TPC tables into its own format.
With `generated`, DuckDB judges each answer instead.

    benches/with_duckdb.py target/release/datafusion-aqe-bench generated --cases 20000
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

EXTERNAL_TABLE = re.compile(
    r"CREATE EXTERNAL TABLE (\S+).*?STORED AS (\w+).*?LOCATION '([^']*)'", re.IGNORECASE | re.DOTALL
)
MEMORY_LIMIT = re.compile(r"SET datafusion\.runtime\.memory_limit\s*(?:=|TO)\s*'([^']*)'", re.IGNORECASE)
# What the generator writes for DataFusion, as DuckDB spells it.
SPELLINGS = {
    r"LEFT (SEMI|ANTI)": r"\1",
    r"make_array\(": "list_value(",
    r"array_max\(": "list_max(",
    r"cardinality\(": "len(",
    r"approx_distinct\(": "approx_count_distinct(",
    r"\) IGNORE NULLS": " IGNORE NULLS)",
    r"named_struct\('(\w+)', ": r"struct_pack(\1 := ",
}


def statements_of(sql: str) -> Iterator[str]:
    """DuckDB cannot parse all of them, but it can tell where they start and end."""
    text, start = sql.encode(), None
    for position, kind in duckdb.tokenize(sql):
        if kind == duckdb.token_type.comment:
            continue
        if text[position : position + 1] != b";":
            start = position if start is None else start
        elif start is not None:
            yield text[start:position].decode()
            start = None
    if start is not None:
        yield text[start:].decode()


def limit_memory(db: duckdb.DuckDBPyConnection, size: str) -> None:
    """DataFusion's units are binary."""
    db.execute("SET memory_limit = ?", [re.sub(r"(?i)([KMGT])i?B?$", r"\1iB", size.strip())])


def set_up(db: duckdb.DuckDBPyConnection, statement: str) -> None:
    if table := EXTERNAL_TABLE.match(statement):
        name, kind, location = table.groups()
        readers: dict[str, Any] = {"PARQUET": db.read_parquet, "CSV": db.read_csv, "JSON": db.read_json}
        read = readers[kind.upper()]
        options = {"hive_partitioning": True} if re.search(r"(?i)PARTITIONED BY", statement) else {}
        read(str(Path(location) / "**" / "*") if Path(location).is_dir() else location, **options).create_view(name)
    elif limit := MEMORY_LIMIT.match(statement):
        limit_memory(db, limit[1])
    # The benchmark has written the files, and other options are DataFusion's own.
    elif not re.match(r"(?i)(COPY|SET)\b", statement):
        db.execute(statement)


def median_seconds(case: dict[str, Any], iterations: int, memory_limit: str | None, is_loaded: bool) -> float:
    with contextlib.chdir(case["folder"]), tempfile.TemporaryDirectory() as spill, duckdb.connect() as db:
        db.execute("SET temp_directory = ?", [spill])
        for table in Path().iterdir() if case["has_tables"] else []:
            rows = db.read_parquet(str(table / "*.parquet"))
            if is_loaded:
                rows.create(table.name)
            else:
                rows.create_view(table.name)
        statements = list(statements_of(case["sql"]))
        queries = [i for i, s in enumerate(statements) if re.match(r"(?i)\(|(SELECT|WITH|VALUES|FROM)\b", s)]
        if not queries or statements[-1].upper().startswith("COPY"):
            raise duckdb.NotImplementedException("only queries are compared")
        last = queries[-1]
        for statement in statements[:last]:
            set_up(db, statement)
        if memory_limit:
            limit_memory(db, memory_limit)
        times = []
        for _ in range(iterations):
            start = time.perf_counter()
            db.execute(statements[last]).fetchall()
            times.append(time.perf_counter() - start)
        return statistics.median(times)


def open_judge() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"threads": 1})
    db.execute("SET integer_division = true; SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    db.execute("CREATE MACRO arrow_cast(value, type) AS value")
    db.execute("CREATE MACRO to_timestamp_seconds(n) AS make_timestamp(n::BIGINT * 1000000)")
    return db


def judge() -> None:
    """For each request on a line of input, writes the file `answer` beside its tables, and says if it could."""
    db = open_judge()
    for line in sys.stdin:
        request = json.loads(line)
        folder, sql = Path(request["folder"]), request["sql"]
        for ours, theirs in SPELLINGS.items():
            sql = re.sub(ours, theirs, sql)
        for number, value in enumerate(request["parameters"], 1):
            sql = re.sub(rf"\${number}\b", str(value), sql)
        try:
            db.execute("PRAGMA enable_optimizer")
            for table in folder.glob("*.parquet"):
                db.execute(f"CREATE OR REPLACE TABLE {table.stem} AS FROM read_parquet(?)", [str(table)])
            if not request["is_optimized"]:
                db.execute("PRAGMA disable_optimizer")
            db.sql(sql).write_parquet(str(folder / "answer"))
            print("true", flush=True)
        except duckdb.Error:
            print("false", flush=True)
            # An internal error leaves the database closed.
            db.close()
            db = open_judge()


def main(command: list[str]) -> None:
    if command == ["judge"]:
        return judge()
    if "generated" in command:
        sys.exit(
            subprocess.run(command, check=False, env=os.environ | {"AQE_DUCKDB_PYTHON": sys.executable}).returncode
        )
    if not {"tpch", "tpcds", "workloads", "sql"} & set(command):
        sys.exit(__doc__)
    flags = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    flags.add_argument("--memory-limit")
    flags.add_argument("--duckdb-loads-tables", action="store_true")
    own = flags.parse_known_args(command)[0]
    command = [argument for argument in command if argument != "--duckdb-loads-tables"]
    with tempfile.TemporaryDirectory() as folder:
        if "--json" not in command[:-1]:
            command += ["--json", str(Path(folder) / "results.json")]
        results_file = Path(command[command.index("--json") + 1])
        if status := subprocess.run(command, check=False).returncode:
            sys.exit(status)
        results = json.loads(results_file.read_text(encoding="utf-8"))

        print(f"\n{'query':<26}{'off ms':>10}{'on ms':>10}{'DuckDB ms':>11}")
        rows = []
        for query in results["queries"]:
            name = query["case"]["name"]
            try:
                runs = len(query["on"]["seconds"])
                query["duckdb_seconds"] = median_seconds(query["case"], runs, own.memory_limit, own.duckdb_loads_tables)
            except (duckdb.Error, KeyError) as error:
                print(f"{name:<26} left out of all three totals: {str(error).splitlines()[0]}")
                continue
            off, on, duck = query["off"]["median_seconds"], query["on"]["median_seconds"], query["duckdb_seconds"]
            rows.append((off, on, duck))
            print(f"{name:<26}{off * 1e3:>10.1f}{on * 1e3:>10.1f}{duck * 1e3:>11.1f}")
        results_file.write_text(json.dumps(results, indent=2), encoding="utf-8")

    for column, name in enumerate(["off", "on", f"DuckDB {duckdb.__version__}"] if rows else []):
        total = sum(row[column] for row in rows)
        mean = statistics.geometric_mean(row[0] / row[column] for row in rows)
        print(f"{name}: total {total:.2f} s, {sum(row[0] for row in rows) / total:.2f}x; geometric mean {mean:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
