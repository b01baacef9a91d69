"""Turns a benchmark's raw results into Markdown tables, and chart.svg beside them."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from chart import Group, draw
from samples import Sample, Samples, read_notes, read_samples

PLACES = {
    "lab": "Lab: LIO over Soft-RoCE, emulated",
    "host": "Loopback",
    "url": "Your target",
    "costs": "Costs",
    "boot": "Starting",
}
WORKLOADS = {
    "randread-4k-1": "4 KiB random read, depth 1",
    "randread-4k-32": "4 KiB random read, depth 32",
    "randwrite-4k-1": "4 KiB random write, depth 1",
    "randwrite-4k-32": "4 KiB random write, depth 32",
    "read-256k-16": "256 KiB read, depth 16",
    "write-256k-16": "256 KiB write, depth 16",
    "dd-read": "dd bs=1M, reading",
    "dd-write": "dd bs=1M, writing",
    "whole-lun": "whole LUN to a file",
}


@dataclass
class Contest:
    title: str
    ours: str
    peer: str
    # The ratio to reach in each place, by how the workload's name ends.
    goals: dict[str, dict[str, float]] = field(default_factory=dict)

    def goal(self, place: str, workload: str) -> float | None:
        goals = self.goals.get(place, {})
        return next((goals[end] for end in goals if workload.endswith(end)), None)


KERNEL_GOALS = {"lab": {"-1": 0.7, "-32": 1.0, "-16": 1.0}}
CONTESTS = [
    Contest(
        "NBD device against qemu-nbd", "nbd", "qemu-nbd", {"lab": {"-1": 2, "-32": 2, "-16": 1.1}}
    ),
    Contest("ublk device against the kernel's initiator", "ublk", "kernel", KERNEL_GOALS),
    Contest("NBD device against the kernel's initiator", "nbd", "kernel"),
    Contest(
        "NBD socket against qemu-nbd", "socket", "qemu-socket", {"host": {"-32": 3, "-16": 2}}
    ),
    Contest(
        "FUSE file against qemu-storage-daemon",
        "fuse",
        "qemu-fuse",
        {"host": {"-32": 3, "dd-read": 3, "dd-write": 3}},
    ),
    Contest(
        "iser-attach bench against iscsi-perf",
        "bench",
        "iscsi-perf",
        {"lab": {"-32": 1.2}, "host": {"-32": 1, "-16": 1}},
    ),
    Contest("copy against qemu-img convert", "copy", "qemu-img", {"host": {"whole-lun": 1.3}}),
]
COLUMNS = ["Ours", "Peer", "Ratio", "Goal", "p99 µs", "Machine µs", "Process µs"]


def middle(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "–"
    return f"{median(known):,.0f}" if median(known) >= 10 else f"{median(known):.1f}"


def rate_of(runs: list[Sample]) -> float:
    return median(run.rate for run in runs)


def describe_rate(runs: list[Sample]) -> str:
    if not runs:
        return "–"
    rates = [run.rate for run in runs]
    return f"{rate_of(runs):,.0f} ±{(max(rates) - min(rates)) / 2 / rate_of(runs):.0%}"


def row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def describe_workload(ours: list[Sample], peer: list[Sample], goal: float | None) -> list[str]:
    cells = [describe_rate(ours), describe_rate(peer), "–", ""]
    if peer:
        ratio = round(rate_of(ours) / rate_of(peer), 2)
        cells[2] = f"**{ratio:.2f}**"
        if goal:
            cells[3] = f"{goal:.1f}" + ("" if ratio >= goal else ", missed")
    for figure in ("p99_us", "machine_us", "process_us"):
        sides = (middle(getattr(run, figure) for run in runs) for runs in (ours, peer))
        cells.append(" / ".join(sides))
    return cells


def print_contest(place: str, contest: Contest, samples: Samples) -> Group:
    bars = []
    print(f"**{contest.title}**\n")
    print(row(["Workload", *COLUMNS]), row(["---"] + ["--:"] * len(COLUMNS)), sep="\n")
    for workload, label in WORKLOADS.items():
        ours = samples.get((contest.ours, workload))
        peer = samples.get((contest.peer, workload), [])
        if ours:
            print(row([label, *describe_workload(ours, peer, contest.goal(place, workload))]))
        if ours and peer and (contest.goal(place, workload) or place == "url"):
            bars.append((label, rate_of(ours) / rate_of(peer)))
    print()
    return f"{contest.title} ({PLACES[place].partition(':')[0].lower()})", bars


def print_place(place: Path) -> list[Group]:
    samples, notes = read_samples(place), read_notes(place)
    subjects = {subject for subject, _ in samples}
    print(f"### {PLACES[place.name]}\n\n{notes.pop('machine', '')}\n")
    groups = [print_contest(place.name, each, samples) for each in CONTESTS if each.ours in subjects]
    notes.pop("lun_mib", None)
    for subject in ("copy", "qemu-img"):
        if subject in subjects:
            peak = middle(run.peak_mib for run in samples[subject, "whole-lun"])
            notes[f"Peak memory, {subject}"] = f"{peak} MiB"
    if notes:
        print(row(["Also measured", ""]), row(["---", "---"]), sep="\n")
        print(*map(row, notes.items()), "", sep="\n")
    return [group for group in groups if group[1]]


def main(results: Path) -> None:
    groups = []
    for name in PLACES:
        if (results / name).is_dir():
            groups += print_place(results / name)
    (results / "chart.svg").write_text(draw(groups))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
