"""Choose among polynomials, splines and Gaussian bases for the fertility rate of every country, in one call."""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxbasis as jb

SHOWN = ["China", "Germany", "Niger", "Greenland"]
FAMILIES = {
    "Polynomial": [jb.Polynomial(degree=degree) for degree in range(1, 13)],
    "Natural spline": [jb.NaturalSpline(df=df) for df in range(2, 21)],
    "Gaussian": [jb.RBF(centers=count) for count in range(2, 21)],
}
CANDIDATES = [basis for family in FAMILIES.values() for basis in family]
FAMILY_OF = np.array([name for name, family in FAMILIES.items() for _ in family])


def report(table, chosen):
    fitted = chosen.best >= 0
    results = pd.DataFrame({"n": chosen.n, "status": [jb.Status(code).name for code in chosen.status]}, table.index)
    winners = results[fitted].assign(
        winner=[repr(CANDIDATES[best]) for best in chosen.best[fitted]],
        aicc=chosen.scores.min(1)[fitted].round(1),
        weight=chosen.akaike_weights.max(1)[fitted].round(2),
    )
    print(winners.to_string())
    print(f"\n{len(CANDIDATES)} candidates for each of {len(table)} countries. Winners by family:")
    print(pd.Series(FAMILY_OF[chosen.best[fitted]]).value_counts().to_string())
    print(f"\nNot fitted, {np.sum(~fitted)} countries:")
    for (status, n), countries in results[~fitted].groupby(["status", "n"]):
        print(f"  {status}, {n} points: {'; '.join(countries.index)}")


def draw(table, years, chosen):
    figure, axes = plt.subplots(2, len(SHOWN), figsize=(11, 5), layout="constrained")
    colours = {name: f"C{i}" for i, name in enumerate(FAMILIES)}
    sizes = np.array([basis.size + 1 for basis in CANDIDATES])
    for (above, below), country in zip(axes.T, SHOWN, strict=True):
        one, rates = chosen[table.index.get_loc(country)], table.loc[country].to_numpy()
        seen = years[~np.isnan(rates)]
        grid = np.linspace(seen.min(), seen.max(), 128)
        above.plot(years, rates, ".", color="0.35", markersize=4)
        above.plot(grid, one.predict(grid), color=colours[FAMILY_OF[one.best]])
        above.set(title=f"{country}\n{CANDIDATES[one.best]!r}", xlim=(years[0] - 1, years[-1] + 1), xlabel="Year")
        for name, colour in colours.items():
            below.plot(sizes[name == FAMILY_OF], one.scores[name == FAMILY_OF], ".-", color=colour, label=name)
        below.plot(sizes[one.best], one.scores[one.best], "o", markersize=11, color="black", fillstyle="none")
        below.set(xlabel="Coefficients", xticks=[5, 10, 15, 20])
        below.set_ylim(top=min(below.get_ylim()[1], one.scores[0] + 40), bottom=1.1 * one.scores.min() - 5)
    axes[0, 0].set_ylabel("Births per woman")
    axes[1, 0].set_ylabel("AICc")
    figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="fertility.png", help="where to save the picture")
    output = parser.parse_args().output

    table = pd.read_csv(Path(__file__).with_name("fertility.csv"), index_col="country")
    years = table.columns.to_numpy(dtype=float)
    # The report below says what the warning would.
    with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
        chosen = jb.select(CANDIDATES, years, table)
    report(table, chosen)
    draw(table, years, chosen).savefig(output, dpi=110)
    print(f"\nSaved {output}")


if __name__ == "__main__":
    main()
