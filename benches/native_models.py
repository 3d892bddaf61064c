#!/usr/bin/env python3
"""Measure how far `simulate --model` lies from another implementation's results for the same models.

FOLDER holds suite.toml, which names each trace and its node size, and frontiers.csv, which has the
columns trace, model, setting, node_hours and percent_on_time.
"""

from __future__ import annotations

import argparse
import csv
import json
import statistics
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

POLICY = """name = "models"
mode = "drive"
platform.kind = "simulated"
[pools.main]
allocatable = {{ cpu = {cpu}, memory_mib = {memory_mib}, gpu = {gpu} }}
hourly_price = 1
max_nodes = 10000
"""


def gaps(
    binary: str, policy: Path, trace: Path, row: dict[str, str]
) -> tuple[float, float]:
    """Ours less theirs: node-hours in percent, and tasks on time in percentage points."""
    model = f"{row['model']} {row['setting']}"
    command = [
        binary,
        "simulate",
        "--config",
        str(policy),
        "--trace",
        str(trace),
        "--model",
        model,
    ]
    output = subprocess.run(
        [*command, "--score-after", "24h", "--json"], check=True, capture_output=True
    )
    ours: dict[str, Any] = json.loads(output.stdout)
    return (
        100 * (ours["node_hours"] / float(row["node_hours"]) - 1),
        ours["percent_on_time"] - float(row["percent_on_time"]),
    )


def spread(values: tuple[float, ...]) -> str:
    return f"{statistics.median(values):+.2f} | {max(values, key=abs):+.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--every", type=int, default=1, help="try only every Nth setting"
    )
    parser.add_argument(
        "--model", default="", help="only models whose name contains this"
    )
    args = parser.parse_args()
    with (args.folder / "frontiers.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if args.model in row["model"]]
    print(
        "| Trace | Model | Settings | Node-hours, median % | worst | On time, median points | worst |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in tomllib.loads((args.folder / "suite.toml").read_text())["case"]:
        trace = args.folder / case["trace"]
        name = trace.name.split(".")[0]
        with tempfile.TemporaryDirectory() as scratch:
            policy = Path(scratch) / "policy.toml"
            policy.write_text(POLICY.format(**case))
            for model in dict.fromkeys(row["model"] for row in rows):
                tried = [
                    row for row in rows if (row["trace"], row["model"]) == (name, model)
                ][:: args.every]
                hours, on_time = zip(
                    *(gaps(args.binary, policy, trace, row) for row in tried),
                    strict=True,
                )
                print(
                    f"| {name} | {model} | {len(tried)} | {spread(hours)} | {spread(on_time)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
