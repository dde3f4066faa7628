"""The ratios of a run, as a picture."""

from matplotlib.figure import Figure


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
        axes.annotate(f"{ratio:.2g}×", (max(ratio, target or 1), row), (6, 0), textcoords="offset points", va="center")
        if target:
            axes.plot([target] * 2, [row - 0.45, row + 0.45], color="black")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    axes.set(xscale="log", xlim=(0.3, 150), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("Peer's time / jaxbasis's time (black: the target)")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50, 100], ["0.5", "1", "2", "5", "10", "20", "50", "100"])
    return figure
