"""The tables of `scripts/kernel-report`, in Markdown."""

from collections import defaultdict
from statistics import fmean

from launches import Binary, Launch

COUNTS = {
    "instructions": "Instructions",
    "integer": "Integer",
    "float": "Float",
    "math": "Math",
    "dpas": "dpas",
    "send": "Messages",
    "slm_bytes": "SLM bytes",
    "loaded_bytes": "Loaded bytes",
    "prefetched_bytes": "Prefetched bytes",
    "stored_bytes": "Stored bytes",
    "spill_bytes": "Spill bytes",
    "l1_lines": "L1 lines",
    "l2_lines": "L2 lines",
    "dram_lines": "DRAM lines",
}


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    """The cells are padded, so that it can also be read in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for first, *others in [headings, rule, *rows]:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        print("|", " | ".join([first.ljust(widths[0]), *cells]), "|")
    print()


def print_binaries(binaries: list[Binary]) -> None:
    rows = [
        [one.variant, str(one.spilled_bytes), "yes" if one.has_dpas else "no"] for one in binaries
    ]
    print_table(["Kernel", "Spilled bytes", "Has dpas"], sorted(rows))


def total_time(launches: list[Launch]) -> float:
    return sum(launch.microseconds for launch in launches)


def total_instructions(launches: list[Launch]) -> float:
    return sum(launch.counts["instructions"] for launch in launches)


def print_launches(launches: list[Launch]) -> None:
    """A row has the mean of the launches of one variant on one grid. The costliest come first."""
    alike = defaultdict(list)
    for launch in launches:
        alike[launch.variant, launch.groups].append(launch)
    times, counts, variants = [], [], []
    for number, same in enumerate(sorted(alike.values(), key=total_time, reverse=True), 1):
        first = same[0]
        # The constants are listed below the tables.
        name = f"{number}. " + " ".join(word for word in first.variant.split() if "=" not in word)
        busy = {limit: fmean(launch.busy[limit] for launch in same) for limit in first.busy}
        limit = max(busy, key=lambda limit: busy[limit])
        grid = f"{first.groups:,}{' (sampled)' if any(one.is_sampled for one in same) else ''}"
        threads = f"{first.resident_threads} of {first.thread_slots}"
        estimate = f"{total_time(same) / len(same):,.1f}"
        times.append([name, str(len(same)), grid, threads, estimate, limit, f"{busy[limit]:.0%}"])
        counts.append([name, *(f"{fmean(one.counts[key] for one in same):,.0f}" for key in COUNTS)])
        variants.append(f"{number}. {first.variant}")
    headings = ["Kernel", "Launches", "Groups", "Threads on a core", "Estimated µs"]
    print_table([*headings, "Limit", "Share of it"], times)
    print_table(["Kernel", *COUNTS.values()], counts)
    print(*variants, sep="\n")
    print(f"\n{len(launches)} launches take an estimated {total_time(launches):,.1f} µs,", end=" ")
    print("without the gaps between them. No GPU ran them.\n")


def print_comparison(ours: list[Launch], theirs: list[Launch]) -> None:
    """Kernel by kernel where both builds have it, and then in all."""
    parts = {
        kernel: [[one for one in side if one.kernel == kernel] for side in [ours, theirs]]
        for kernel in sorted({one.kernel for one in ours} & {one.kernel for one in theirs})
    }
    rows = []
    for name, (this, other) in (parts | {"All": [ours, theirs]}).items():
        row = [name, str(len(this)), str(len(other))]
        for total, digits in [(total_instructions, 0), (total_time, 1)]:
            row += [f"{total(side):,.{digits}f}" for side in [this, other]]
            row.append(f"{total(this) / total(other):.2f}")
        rows.append(row)
    headings = ["Kernel", "Launches", "Against", "Instructions", "Against", "Count ratio"]
    print_table([*headings, "Estimated µs", "Against", "Time ratio"], rows)
