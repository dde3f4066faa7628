"""One workload's costs, as rows of the tables."""

import dataclasses

from benchmarks.h100 import hlo, trips
from benchmarks.h100.compiler import compile_for_h100
from benchmarks.million import CURVES, RARITY, WORKLOADS
from benchmarks.workload import duration
from jaxbasis.core.platform import ACCELERATOR, arranged_for

# A sample is this many times smaller than the batch. So are its chunks and blocks, and it therefore takes the same way.
SHRUNK = 500
SIZES = "chunk_bytes", "least_block", "fallback_block"
SMALL = dataclasses.replace(ACCELERATOR, **{name: getattr(ACCELERATOR, name) // SHRUNK for name in SIZES})
# Rough prices, in seconds, by which to compare one count with another.
LAUNCH, SYNC = 5e-6, 30e-6
# A few hard datasets may make a batch at most this many times dearer.
MOST_FOR_HARD = 10


def estimate(cost):
    return cost.seconds + LAUNCH * cost.launches + SYNC * cost.syncs


def sampled(workload, text, spoil=None):
    """The cost with the trips and branches that a sample takes."""
    arguments = [each.astype("float32") for each in workload.sample(CURVES // SHRUNK)]
    if spoil is not None:
        spoil(*(each[::RARITY] for each in arguments))
    with arranged_for(SMALL):
        return hlo.total(hlo.launches_of(text, trips.frequencies_of(workload.run, arguments)))


def measure(name):
    """Its row of the first table, its rows of the second, and what is over budget."""
    workload = WORKLOADS[name]
    shapes = [each.shape if each.ndim == 1 else (CURVES, each.shape[1]) for each in workload.sample(2)]
    with trips.labelled():
        compiled, seconds = compile_for_h100(workload.run, shapes)
    text, memory, budget = compiled.as_text(), compiled.memory_analysis(), workload.budget
    cases = {"": None} | {f"1% {label}": spoil for label, spoil in workload.hard.items()}
    costs = {label: sampled(workload, text, spoil) for label, spoil in cases.items()}
    usual = costs[""] if workload.by_sample else hlo.total(hlo.launches_of(text))
    temporaries = memory.temp_size_in_bytes / memory.argument_size_in_bytes
    counted = usual.launches, usual.syncs, usual.seconds * 1e3, temporaries
    over = [f"{name}: {what}" for what, a, b in zip(budget._fields, counted, budget, strict=True) if not 0 < a <= b]
    row = [
        f"`{name}`",
        f"{usual.launches:,.0f} ({budget.launches:,})",
        f"{usual.syncs:,.0f} ({budget.syncs})",
        f"{temporaries:.2f}× ({budget.temporaries}×)",
        f"{usual.bytes / 1e9:,.1f} GB",
        f"{usual.operations / 1e9:,.0f} G",
        f"{duration(usual.seconds)} ({budget.milliseconds:g})",
        duration(seconds),
    ]
    ratios = {label: estimate(cost) / estimate(costs[""]) for label, cost in costs.items()}
    over += [f"{name}: {label}" for label, ratio in ratios.items() if label and not 1 < ratio <= MOST_FOR_HARD]
    rows = [
        [
            "" if label else f"`{name}`",
            label or "none",
            f"{cost.launches:,.0f}",
            f"{cost.syncs:,.0f}",
            duration(cost.seconds),
            duration(estimate(cost)),
            f"{ratios[label]:.1f}×" if label else "",
        ]
        for label, cost in costs.items()
        if workload.hard
    ]
    return row, rows, over
