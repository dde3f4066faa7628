"""The ratios of a run, as a picture."""

from matplotlib.figure import Figure


def times(ratio):
    return f"{ratio:.2g}×" if ratio < 10 else f"{ratio:,.0f}×"


def draw(results):
    bars = [
        (f"{name}: {peer['name'].replace('`', '')}", peer["seconds"] / result["seconds"], peer["target"])
        for name, result in results.items()
        for peer in result["peers"]
        if not peer["ceiling"]
    ]
    figure = Figure(figsize=(9, 0.9 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, (_, ratio, target) in enumerate(bars):
        axes.barh(row, ratio - 1, left=1, color="C0" if ratio > 1 else "C3")
        axes.annotate(times(ratio), (max(ratio, target or 1), row), (6, 0), textcoords="offset points", va="center")
        if target:
            axes.plot([target] * 2, [row - 0.45, row + 0.45], color="black")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    longest = max([100, *(max(ratio, target or 1) for _, ratio, target in bars)])
    right = longest**1.2  # Leaves room for the longest bar's label.
    ticks = [0.5, 1, 2, 5, 10, 20, 50, 100, 200] if longest < 200 else [1, 10, 100, 1000, 10_000, 100_000]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
    axes.set(xlim=(0.3, right), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("Peer's time / jaxbasis's time (black: the target)")
    return figure
