"""Turns raw results into report.md and chart.svg. usage: report.py RESULTS [SOURCE_TO_UPDATE]"""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from chart import draw
from contests import CONTESTS, PARTS, UNLIKE, VHOST_AND_QEMU, WORKLOADS, Contest
from samples import Sample, Samples, read_notes, read_samples

DEEP = ("randread-4k-32", "randwrite-4k-32")
COLUMNS = {
    "4 KiB, depth 1": ("randread-4k-1", "randwrite-4k-1"),
    "4 KiB, depth 32": DEEP,
    "256 KiB, depth 16": ("read-256k-16", "write-256k-16"),
    "8 threads writing": ("threads-write",),
    "Whole LUN": ("dd-read", "dd-write"),
}
NOTES_ON_METHOD = ("machine", "seconds", "lun_mib", "stolen")


@dataclass
class Part:
    samples: Samples
    notes: dict[str, str]


Results = dict[str, Part]


def table(heads: list[str], text_columns: int, rows: Iterable[list[str]]) -> str:
    rules = ["---"] * text_columns + ["--:"] * (len(heads) - text_columns)
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [heads, rules, *rows])


def sides(results: Results, contest: Contest, workload: str) -> list[list[Sample]]:
    samples = results[contest.part].samples if contest.part in results else {}
    return [samples.get((subject, workload), []) for subject in (contest.ours, contest.peer)]


def middle(runs: list[Sample], figure: str) -> float | None:
    known = [getattr(run, figure) for run in runs if getattr(run, figure) is not None]
    return median(known) if known else None


def ratio(results: Results, contest: Contest, workload: str, figure: str = "rate") -> float | None:
    ours, peer = (middle(runs, figure) for runs in sides(results, contest, workload))
    return ours / peer if ours and peer else None


def ratios(
    results: Results, contest: Contest, workloads: tuple[str, ...], figure: str = "rate"
) -> str:
    found = [ratio(results, contest, workload, figure) for workload in workloads]
    return " / ".join(f"{each:.2f}" if each else "–" for each in found) if any(found) else ""


def was_run(results: Results, contest: Contest) -> bool:
    return any(sides(results, contest, workload)[0] for workload in WORKLOADS)


def summary_table(results: Results, contests: list[Contest]) -> str:
    rows = []
    for contest in contests:
        cells = [ratios(results, contest, workloads) for workloads in COLUMNS.values()]
        cells[-1] = cells[-1] or ratios(results, contest, ("whole-lun",))
        if any(cells):
            rows.append([contest.where, contest.title, *cells])
        if contest == VHOST_AND_QEMU and any(cells):
            cpu = [ratios(results, contest, each, "process_us") for each in COLUMNS.values()]
            rows.append(["", "The same: the server's CPU time for each I/O (less is better)", *cpu])
    return table(["Where", "Ours : the peer", *COLUMNS], 2, rows) if rows else ""


def summary(results: Results) -> list[str]:
    alike = summary_table(results, [each for each in CONTESTS if each.where != UNLIKE])
    unlike = summary_table(results, [each for each in CONTESTS if each.where == UNLIKE])
    blocks = []
    if alike:
        caption = "Speed as a multiple of the peer's, read / write."
        blocks += ["### On the same target", caption, alike]
    if unlike:
        blocks += [
            "### On different targets",
            "These set our initiator, iWARP and target together against libiscsi and tgtd.",
            unlike,
        ]
    return blocks


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def describe_rate(runs: list[Sample]) -> str:
    if not runs:
        return "–"
    rates = [run.rate for run in runs]
    return f"{median(rates):,.0f} ±{(max(rates) - min(rates)) / 2 / median(rates):.0%}"


def contest_table(results: Results, contest: Contest) -> str:
    rows = []
    for workload, label in WORKLOADS.items():
        both = sides(results, contest, workload)
        has_peer = any(sides(results, contest, each)[1] for each in WORKLOADS)
        if both[0] and (both[1] or not has_peer):
            costs = [
                " / ".join(number(middle(runs, figure)) for runs in both)
                for figure in ("p99_us", "machine_us", "process_us")
            ]
            times = ratios(results, contest, (workload,))
            rows.append([label, *map(describe_rate, both), times, *costs])
    heads = ["Ours", "Peer", "Ratio", "p99 µs", "Machine µs", "Process µs"]
    return table([f"{contest.title} ({contest.where})", *heads], 1, rows)


def describe_method(part: Part) -> str:
    text = f"{part.notes.get('machine', 'An unknown machine')}."
    if part.samples:
        rounds = min(map(len, part.samples.values()))
        text += f" Medians of {rounds} rounds of {part.notes['seconds']} s."
    if "stolen" not in part.notes:
        return f"{text} **This part did not finish.**"
    return f"{text} CPU time lost to other virtual machines: {part.notes['stolen']}."


def details(results: Results, name: str) -> list[str]:
    part = results[name]
    blocks = [f"### {PARTS[name]}", describe_method(part)]
    for contest in CONTESTS:
        if contest.part == name and was_run(results, contest):
            blocks.append(contest_table(results, contest))
    notes = [[key, value] for key, value in part.notes.items() if key not in NOTES_ON_METHOD]
    for (subject, workload), runs in part.samples.items():
        if workload == "whole-lun":
            notes.append([f"Peak memory, {subject}", f"{number(middle(runs, 'peak_mib'))} MiB"])
    return blocks + ([table(["Measured", ""], 2, notes)] if notes else [])


def headline(results: Results) -> str:
    rows = [
        [contest.where, contest.title, ratios(results, contest, DEEP)]
        for contest in CONTESTS
        if contest.is_headline and was_run(results, contest)
    ]
    return table(["Where", "Ours : the peer", "Read / write"], 2, rows)


def chart(results: Results) -> str:
    groups = []
    for contest in CONTESTS:
        found = [(WORKLOADS[each], ratio(results, contest, each)) for each in DEEP]
        bars = [(label, times) for label, times in found if times]
        if contest.is_headline and bars:
            groups.append((f"{contest.title} ({contest.where})", bars))
    return draw(groups)


def replace_figures(page: Path, figures: str) -> None:
    between = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
    text, count = between.subn(lambda _: f"{figures}\n", page.read_text())
    if count != 1:
        raise SystemExit(f"{page} has lost the comments that mark its figures; put them back")
    page.write_text(text)


def is_whole(results: Results, name: str) -> bool:
    notes = results[name].notes if name in results else {}
    contests = [contest for contest in CONTESTS if contest.part == name]
    return (
        "stolen" in notes
        and not any(key.startswith("Failed") for key in notes)
        and all(any(ratio(results, each, load) for load in WORKLOADS) for each in contests)
    )


def render(results: Results) -> str:
    blocks = summary(results) + [block for name in results for block in details(results, name)]
    return "\n\n".join(blocks) + "\n"


def update_docs(results: Results, source: Path) -> None:
    names = [name for name in PARTS if name != "url"]
    missing = [name for name in names if not is_whole(results, name)]
    if missing:
        raise SystemExit(f"The docs are unchanged. First: bench/run {' '.join(missing)}")
    results = {name: results[name] for name in names}
    replace_figures(source / "docs/reference/performance.md", render(results))
    replace_figures(source / "README.md", headline(results) + "\n")
    (source / "docs/reference/performance.svg").write_text(chart(results))


def main(directory: Path, source: Path | None = None) -> None:
    results = {
        name: Part(read_samples(directory / name), read_notes(directory / name))
        for name in PARTS
        if (directory / name).is_dir()
    }
    if not results:
        raise SystemExit(f"{directory} has no results; name a part for bench/run to measure")
    report = render(results)
    print(report)
    (directory / "report.md").write_text(report)
    (directory / "chart.svg").write_text(chart(results))
    if source:
        update_docs(results, source)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
