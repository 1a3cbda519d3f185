"""Time and peak memory of reading generated order files, each in a fresh process.

python benchmarks/reading.py [--rows 1000000 10000000] [--times iso|day-first|unix]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from fedchain.tables import read_interactions

TIMES = {
    "iso": "make_timestamp(second * 1000000)",
    "day-first": "strftime(make_timestamp(second * 1000000), '%d/%m/%Y %H:%M:%S')",
    "unix": "second",
}


def generate(path: Path, rows: int, times: str) -> None:
    """Unsorted order lines over three years: 20 a customer, 50,000 products, 2% returns."""
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(
        f"""COPY (SELECT 'C' || hash(n, 1) % {max(1, rows // 20)} AS CustomerID,
            'SKU-' || hash(n, 2) % 50000 AS StockCode, {TIMES[times]} AS InvoiceDate,
            (hash(n, 3) % 50)::INT AS Quantity, 'United Kingdom' AS Country
        FROM (SELECT n, 1600000000 + (hash(n) % 94608000)::BIGINT AS second FROM range({rows}) t(n)))
        TO ? (FORMAT csv)""",
        [str(path)],
    )


def measure(path: Path) -> tuple[int, float, float, float]:
    """Rows kept, seconds by the clock and of CPU time, and the process's peak memory in bytes."""
    start, cpu_start = time.perf_counter(), time.process_time()
    kept = read_interactions(path).summary.kept
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return kept, seconds, cpu, peak * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--times", choices=TIMES, default="iso")
    arguments = parser.parse_args()
    print("| Rows | Kept | File, MB | Seconds | CPU seconds | Peak, GB |\n|---:|---:|---:|---:|---:|---:|")
    workers = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with workers, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "orders.csv")
        for rows in arguments.rows:
            workers.apply(generate, (path, rows, arguments.times))
            kept, seconds, cpu, peak = workers.apply(measure, (path,))
            size = path.stat().st_size
            print(f"| {rows:,} | {kept:,} | {size / 1e6:.0f} | {seconds:.1f} | {cpu:.1f} | {peak / 1e9:.2f} |")


if __name__ == "__main__":
    main()
