"""Time jaxbasis beside its peers, each workload in a process of its own, and print a Markdown table."""

import argparse
import json
import subprocess
import sys

from benchmarks import autodiff, counts, knots, least_squares, small, smoothing, tall, workload
from benchmarks.workload import duration, measure, print_row, print_table

WORKLOADS = {
    each.__name__: each
    for module in (least_squares, small, tall, smoothing, knots, counts, autodiff)
    for each in module.WORKLOADS
}
HEADER = ["Workload", "First call", "Warm", "Peer", "Its time", "Ratio", "Target", "Limit", "Warm-up", "Memory"]


def verdict(peer, ratio):
    if peer["ceiling"]:
        return f"{1 / ratio:.1f}× as long", f"at most {peer['ceiling']:g}×"
    return f"{ratio:,.{2 if ratio < 10 else 0}f}×", f"{peer['target']:,g}×" if peer["target"] else ""


def rows(name, result):
    limit = result["limit"]
    ours = [f"`{name}`", duration(result["first_call"]), duration(result["seconds"])]
    costs = [
        f"{limit[0]}: {duration(limit[1])}" if limit else "",
        f"{result['calls']:,}: {duration(result['warm_up'])}",
        f"{result['megabytes']:.0f} MB",
    ]
    if not result["peers"]:
        yield [*ours, "", "", "", "", *costs]
    for peer in result["peers"]:
        theirs = [peer["name"] + " (sampled)" * (peer["scale"] > 1), duration(peer["seconds"])]
        yield [*ours, *theirs, *verdict(peer, peer["seconds"] / result["seconds"]), *costs]
        ours, costs = [""] * len(ours), [""] * len(costs)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--size", type=float, default=1, help="multiplies the number of datasets")
    parser.add_argument("--json", action="store_true", help="measure one workload in this process")
    parser.add_argument("--chart", metavar="PNG", help="also draw the ratios to this file")
    parser.add_argument("--float32", action="store_true", help="give jaxbasis, and not its peers, float32 data")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if args.json:
        workload.DTYPE = "float32" if args.float32 else "float64"
        print(json.dumps(measure(WORKLOADS[args.names[0]](args.size))))
        return
    print_table(HEADER, [])
    results = {}
    for name in args.names or WORKLOADS:
        command = [sys.executable, "-m", "benchmarks", name, "--json", f"--size={args.size}"]
        command += ["--float32"] * args.float32
        result = results[name] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        for row in rows(name, result):
            print_row(row)
    if args.chart:
        from benchmarks.chart import draw

        draw(results).savefig(args.chart, dpi=110)


if __name__ == "__main__":
    main()
