"""Put the latest headline figures of results.jsonl into the manual's page on performance."""

import json
import re
from pathlib import Path

from harness import FOLDER

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/performance.md"
HEADLINES = {
    "tfckpt ls dense": "`tfckpt ls` of *dense*, the whole process",
    "load dense, first in a process": "Load *dense*, as a process's first load",
    "load dense, repeated": "Load *dense*, repeatedly",
    "load rows, first in a process": "Load *rows*, as a process's first load",
    "load rows, repeated": "Load *rows*, repeatedly",
    "load many, repeated": "Load *many*, repeatedly",
    "load dense into existing arrays": "Load *dense* into existing arrays",
    "load dense, cold cache": "The same from a cold cache",
    "1,000 rows": "Open *rows*, and read 1,000 of them",
    "10,000 ids": "Look up 10,000 random ids in *rows*, open and checked",
    "save dense, unsynced": "Save *dense*, without syncing",
    "save many to HDF5": "Save *many* to HDF5, without syncing",
    "diff dense": "`diff` of *dense* and a copy",
    "load 1,000 tensors over S3 at 20 ms": "Load 1,000 tensors from S3, at 20 ms a request",
    "start to first output": "Start a process, and get a model's first output",
    "repeated calls": "Call a loaded model again",
    "export ResNet50, unchecked": "Export ResNet50 to ONNX with `--no-check`, the whole process",
}


def row(title: str, figure: dict) -> str:
    speed, target = figure["value"], figure["at_least"]
    peer = figure["unit"].removeprefix("x as fast as ")
    verdict = "" if speed >= target else ", **missed**"
    shown = f"{speed:.2g}" if speed < 10 else f"{speed:.0f}"  # Never "1.2e+02".
    return f"| {title} | {peer} | {shown}x | {target:.2g}x{verdict} | {figure['note']} |\n"


if __name__ == "__main__":
    figures = map(json.loads, (FOLDER / "results.jsonl").read_text().splitlines())
    latest = {figure["work"]: figure for figure in figures}
    table = "| Work | Peer | Our speed | Target | Times |\n| --- | --- | --- | --- | --- |\n"
    table += "".join(row(title, latest[work]) for work, title in HEADLINES.items())
    between_marks = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(between_marks.sub(lambda _: f"\n{table}\n", PAGE.read_text()))
