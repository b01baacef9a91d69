"""Reads the raw results that measure.sh leaves in a part's directory."""

import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TICK_US = 1e6 / os.sysconf("SC_CLK_TCK")


@dataclass
class Sample:
    """One run. For a transfer of a whole LUN, an I/O is 1 MiB."""

    rate: float
    p99_us: float | None
    machine_us: float  # CPU for each I/O: load, initiator, kernel and any local target
    process_us: float | None  # the same for the initiator's process alone
    peak_mib: float | None = None


Samples = dict[tuple[str, str], list[Sample]]  # by subject and workload


def read_notes(place: Path) -> dict[str, str]:
    path = place / "notes.tsv"
    lines = path.read_text().splitlines() if path.exists() else []
    return dict(line.split("\t", 1) for line in lines)


def read_ticks(path: Path) -> tuple[int, int | None]:
    """The busy ticks of the machine, and of the process whose line may come last."""
    lines = path.read_text().splitlines()
    user, nice, system, _idle, _iowait, irq, softirq = map(int, lines[0].split()[1:8])
    process = None
    if lines[-1][0].isdigit():
        process = sum(map(int, lines[-1].rpartition(")")[2].split()[11:13]))
    return user + nice + system + irq + softirq, process


def cpu_for_each(run: Path, ios: float) -> tuple[float, float | None]:
    machine_before, process_before = read_ticks(Path(f"{run}.prerun.txt"))
    machine_after, process_after = read_ticks(Path(f"{run}.postrun.txt"))
    machine = (machine_after - machine_before) * TICK_US / ios
    if process_before is None or process_after is None:
        return machine, None
    return machine, (process_after - process_before) * TICK_US / ios


def parse_json(text: str) -> Any:
    """fio puts its remarks ahead of the JSON."""
    return json.loads(text[text.index("\n{") if text[0] != "{" else 0 :])


def read_job(job: Any) -> tuple[float, float, float]:
    """A fio job's rate, count of I/Os and 99th percentile."""
    side = job["read"] if job["read"]["total_ios"] else job["write"]
    if job["error"] or not side["total_ios"]:
        raise SystemExit(f"fio's job {job['jobname']} failed")
    return side["iops"], side["total_ios"], side["clat_ns"]["percentile"]["99.000000"] / 1000


def read_fio(path: Path) -> dict[str, Sample]:
    samples = {}
    for job in parse_json(path.read_text())["jobs"]:
        rate, ios, p99_us = read_job(job)
        cpu = cpu_for_each(path.parent / job["jobname"], ios)
        samples[job["jobname"]] = Sample(rate, p99_us, *cpu)
    return samples


def read_output(output: str, seconds: float, lun_mib: int) -> tuple[float, float, float | None]:
    """The same of fio, iser-attach bench, iscsi-perf, or a transfer that prints nothing."""
    if '"jobs"' in output:
        return read_job(parse_json(output)["jobs"][0])
    if output.startswith("{"):
        result = json.loads(output)
        return result["iops"], result["requests"], result["latency_us"]["p99"]
    if "will run for" in output:
        rate = int(re.findall(r"iops average (\d+)", output)[-1])
        return rate, rate * int(re.findall(r"will run for (\d+) seconds", output)[0]), None
    return lun_mib / seconds, lun_mib, None


def read_timed(run: Path, lun_mib: int) -> Sample:
    started, ended = map(float, Path(f"{run}.span").read_text().split())
    user, system, peak_kib = map(float, Path(f"{run}.time").read_text().split())
    rate, ios, p99_us = read_output(Path(f"{run}.out").read_text(), ended - started, lun_mib)
    machine_us, process_us = cpu_for_each(run, ios)
    if process_us is not None:
        return Sample(rate, p99_us, machine_us, process_us)
    return Sample(rate, p99_us, machine_us, (user + system) * 1e6 / ios, peak_kib / 1024)


def read_samples(place: Path) -> Samples:
    runs: dict[str, Sample] = {}
    for path in sorted(place.glob("*.fio.json")):
        runs |= read_fio(path)
    for path in sorted(place.glob("*.span")):
        runs[path.stem] = read_timed(place / path.stem, int(read_notes(place).get("lun_mib", 0)))
    samples: Samples = defaultdict(list)
    for name, sample in runs.items():
        subject, workload, _round = name.split(".")
        samples[subject, workload].append(sample)
    return dict(samples)
