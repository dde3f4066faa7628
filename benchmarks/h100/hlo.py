"""Counting launches, syncs, memory traffic and arithmetic in the text of a program that XLA compiled for a GPU."""

import functools
import math
import re
from typing import NamedTuple

import numpy as np

# NVIDIA's figures for an H100 SXM: bytes a second, and float32 operations a second without tensor cores.
BANDWIDTH, PEAK = 3.35e12, 67e12
# Without a sample to go by, a loop of unknown length takes so many trips, and a condition its cheaper branch.
TRIPS = 5

_FREE = {"parameter", "get-tuple-element", "tuple", "bitcast", "constant", "opt-barrier", "fusion-done", "copy-done"}
_PARTS = {"slice", "dynamic-slice", "gather"}
_MOVES = _FREE | _PARTS | {"broadcast", "reshape", "transpose", "copy", "iota", "reverse", "pad", "concatenate"}
_IN_PLACE = {"dynamic-update-slice": 1, "scatter": 2}
"""Each one's operand that holds the new values."""
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?[\])}]) ([a-z\-]+)\((.*?)\)(.*)")


class Cost(NamedTuple):
    launches: float = 0
    syncs: float = 0
    bytes: float = 0
    operations: float = 0
    seconds: float = 0
    """The least that bandwidth and arithmetic allow: for each launch, the greater of the two times."""


class Instruction(NamedTuple):
    name: str
    arrays: list[tuple[int, tuple[int, ...]]]
    """The item size and shape of each result."""
    op: str
    operands: list[str]
    attributes: str

    @property
    def size(self):
        return max((math.prod(shape) for _, shape in self.arrays), default=0)

    @property
    def nbytes(self):
        return sum(itemsize * math.prod(shape) for itemsize, shape in self.arrays)

    def called(self, key):
        return re.findall(r"%([\w.\-]+)", "".join(re.findall(key + r"=(\{.*?\}|[^, ]+)", self.attributes)))


def parse(text):
    """Each computation's instructions by name, of which the last is its root. The entry is under None."""
    computations, current = {}, {}
    for line in text.splitlines():
        if head := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current = computations[None if head[1] else head[2]] = {}
        elif found := _INSTRUCTION.match(line):
            name, shapes, op, operands, attributes = found.groups()
            arrays = [
                (int(bits or 8) // 8, tuple(map(int, re.findall(r"\d+", shape))))
                for bits, shape in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
            ]
            current[name] = Instruction(name, arrays, op, re.findall(r"%([\w.\-]+)", operands), attributes)
    return computations


def launches_of(text, frequencies=None):
    """Every launch and sync, as how often it happens, its instruction and its cost.

    `frequencies(instruction)` gives a loop's mean number of trips or each branch's share, or None if it knows neither.
    """
    computations = parse(text)

    def scaled(times, name):
        return [(times * count, *rest) for count, *rest in of(name)]

    def of_control(each):
        sync, seen = (each, Cost(syncs=1)), frequencies and frequencies(each)
        if each.op == "conditional":
            branches = each.called("(?:false_computation|branch_computations)") + each.called("true_computation")
            seen = seen or np.eye(len(branches))[np.argmin([total(of(name)).launches for name in branches])]
            return [(1, *sync), *(entry for pair in zip(seen, branches, strict=True) for entry in scaled(*pair))]
        (body,), (test,) = each.called("body"), each.called("condition")
        if known := re.search(r'known_trip_count":\{"n":"(\d+)"', each.attributes):
            return scaled(int(known[1]), body)
        # A sample's count includes the test that ends the loop.
        trips, tests = (seen[0], seen[0] + 1) if seen else (TRIPS, TRIPS)
        return [(tests, *sync), *scaled(trips, body), *scaled(tests, test)]

    @functools.cache
    def of(name):
        found = []
        for each in computations[name].values():
            if each.op in ("while", "conditional"):
                found += of_control(each)
            elif each.op == "call":
                found += of(*each.called("to_apply"))
            elif each.op not in _FREE:
                moved, operations = _work(each, computations[name], computations)
                found.append((1, each, Cost(1, 0, moved, operations, max(moved / BANDWIDTH, operations / PEAK))))
        return found

    return [entry for entry in of(None) if entry[0]]


def total(launches):
    return Cost(*sum((count * np.array(cost) for count, _, cost in launches), np.zeros(len(Cost._fields))))


def _work(each, around, computations):
    """The bytes that one launch reads and writes, and its operations."""
    operands = [around[name] for name in each.operands]
    if each.op in ("fusion", "fusion-start"):
        return _fused_work(computations[each.called("calls")[0]])
    read = sum(operand.nbytes for operand in operands)
    if each.op == "sort":
        return 2 * read, each.size * math.log2(each.arrays[0][1][-1]) ** 2
    if each.op != "custom-call":
        return 2 * read, 0
    # A library call's last result is its workspace.
    result = each._replace(arrays=each.arrays[:-1] or each.arrays)
    axes = re.search(r'"lhs_contracting_dimensions":\[(.*?)\]', each.attributes)
    depth = math.prod(operands[0].arrays[0][1][int(axis)] for axis in re.findall(r"\d+", axes[1])) if axes else 0
    return read + result.nbytes, 2 * depth * result.size


def _fused_work(instructions):
    """A fusion works out each value anew for every element that uses it, so counts go from its results backwards.

    Where an instruction has several users, they are taken to want the same elements, but for the parts of an argument.
    """
    root = [*instructions.values()][-1]
    results = [instructions[name] for name in root.operands] if root.op == "tuple" else [root]
    uses, parts = dict.fromkeys(instructions, 0), dict.fromkeys(instructions, 0)
    written = operations = 0
    for each in results:
        while each.op == "bitcast":
            each = instructions[each.operands[0]]
        new = instructions[each.operands[_IN_PLACE[each.op]]] if each.op in _IN_PLACE else each
        uses[each.name], written = new.size, written + new.nbytes
    for each in reversed(instructions.values()):
        count = uses[each.name]
        operands = [instructions[name] for name in each.operands[each in results and each.op in _IN_PLACE :]]
        if each.op == "reduce-window":
            count *= math.prod(map(int, re.search(r"size=([\dx]+)", each.attributes)[1].split("x")))
        elif each.op in ("reduce", "dot"):
            count *= max(operands[0].size / max(each.size, 1), 1)
        operations += count * (each.op not in _MOVES and each.op not in _IN_PLACE)
        for operand in operands:
            wanted = count * operand.size / max(each.size, 1) if each.op in ("concatenate", "pad") else count
            uses[operand.name] = max(uses[operand.name], wanted)
            parts[operand.name] += min(wanted, each.size) if each.op in _PARTS else wanted
    arguments = (each for each in instructions.values() if each.op == "parameter")
    return written + sum(each.nbytes * min(parts[each.name] / max(each.size, 1), 1) for each in arguments), operations
