"""How many trips each loop takes and which way each condition goes, found by running a sample on the CPU.

While a call is traced, each gets a label from its place in the source, which XLA keeps in what it compiles.
"""

import collections
import re
import traceback
import zlib
from contextlib import contextmanager
from unittest import mock

import jax

from jaxbasis import evaluator
from jaxbasis.evaluator import control, meter, rules

_LABEL = re.compile(r"place\d+")


@contextmanager
def labelled():
    def with_label(original):
        def function(*arguments, **keywords):
            stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
            ours = [place for place in stack if place[0].startswith(evaluator.__path__[0].removesuffix("evaluator"))]
            with jax.named_scope(f"place{zlib.crc32(repr(ours).encode())}"):
                return original(*arguments, **keywords)

        return function

    # A function that an earlier call traced would keep that call's labels.
    jax.clear_caches()
    with mock.patch.multiple(jax.lax, cond=with_label(jax.lax.cond), while_loop=with_label(jax.lax.while_loop)):
        yield


def frequencies_of(function, arguments):
    """Run a function, and give the `frequencies` that `hlo.launches_of` takes."""
    entries, runs, places = collections.Counter(), collections.Counter(), {}

    def counting(counter, key, run):
        def counted(*operands):
            counter[key] += 1
            return run(*operands)

        return counted

    def counting_rule(name):
        def make(equation, **parameters):
            label = _last_label(str(equation.source_info.name_stack))
            inner = parameters.get("branches") or [parameters["body_jaxpr"]]
            places.clear()
            places.update({id(each): (label, index) for index, each in enumerate(inner)})
            return counting(entries, (label, len(inner)), original.make(equation, **parameters))

        original = rules.RULES[name]
        return original._replace(make=make)

    def runner(jaxpr, wanted, original=control._runner):
        return counting(runs, places.pop(id(jaxpr), None), original(jaxpr, wanted))

    with labelled():
        jaxpr = jax.make_jaxpr(function)(*arguments)
    patched = mock.patch.dict(rules.RULES, {name: counting_rule(name) for name in ("cond", "while")})
    with patched, mock.patch.object(control, "_runner", runner), mock.patch.object(meter, "MOST_BYTES", 2**33):
        evaluator.evaluate(jaxpr, arguments, evaluator.Meter())
    seen = {label: [runs[label, i] / count for i in range(ways)] for (label, ways), count in entries.items()}

    def frequencies(instruction):
        name = re.search(r'op_name="(.*?)"', instruction.attributes)
        return seen[_last_label(name[1])] if name and _last_label(name[1]) in seen else None

    return frequencies


def _last_label(name):
    return [None, *_LABEL.findall(name)][-1]
