"""Builds random graphs with the default rules, and compares them with the same formulas in NumPy.

python random_graphs.py DEVICE FIRST_SEED END_SEED
"""

import random
import sys

import numpy as np

import treadle
from treadle import lang


class Mirrored:
    """A graph whose formulas also run on arrays of indices. They take lang or NumPy, a reader, and the indices."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph = lang.Graph("random")
        self.size = self.rng.choice([1, 5, 19])
        self.symbol = self.graph.size("n", self.rng.choice([19, 70]))
        self.shapes, self.tensors, self.arrays, self.inputs, self.log = {}, {}, {}, {}, []

    def extent(self):
        return self.rng.choice(["n", "n", 1, 3, 16, 32, 40])

    def name(self, shape, what):
        name = f"t{len(self.shapes)}"
        self.shapes[name] = tuple(shape)
        self.log.append(f"{name}{list(shape)} = {what}")
        return name, *([chosen if extent == "n" else extent for extent in shape] for chosen in (self.symbol, self.size))

    def input(self, *shape):
        dtype = self.rng.choice(["float32", "float16"])
        name, symbolic, actual = self.name(shape, dtype)
        self.tensors[name] = self.graph.input(name, symbolic, dtype)
        self.inputs[name] = self.numbers.uniform(-1, 1, actual).astype(dtype)
        self.arrays[name] = self.inputs[name].astype(np.float64)
        return name

    def define(self, kind, shape, formula, what):
        """A reduction's shape ends with its length."""
        name, symbolic, actual = self.name(shape, f"{kind} {what}")
        extents = (symbolic,) if kind in ("compute", "output") else (symbolic[:-1], symbolic[-1])
        self.tensors[name] = getattr(self.graph, kind)(name, *extents, lambda *i: formula(lang, self.tensors, *i))
        self.arrays[name] = formula(np, self.arrays, *np.indices(actual))
        if len(extents) == 2:
            self.arrays[name], self.shapes[name] = getattr(np, kind)(self.arrays[name], -1), tuple(shape[:-1])
        return name

    def reader(self, shape):
        """Some tensor, old or new, whose extents are among these; and the axis that indexes each."""
        rng = self.rng
        fitting = [name for name, own in self.shapes.items() if set(own) <= set(shape)]
        name = rng.choice(fitting[-3:]) if fitting and rng.random() < 0.7 else None
        name = name or self.input(*rng.sample(shape, rng.randint(1, len(shape))))
        own = self.shapes[name]
        axes = [rng.choice([axis for axis, other in enumerate(shape) if other == extent]) for extent in own]
        return name, list(range(len(own))) if own == tuple(shape[: len(own)]) and rng.random() < 0.7 else axes

    def grow(self):
        rng = self.rng
        kind = rng.choice(["compute", "sum", "sum", "sum", "max", "min"])
        shape = list(self.shapes[rng.choice(list(self.shapes)[-2:])])
        if kind != "compute" and (len(shape) == 1 or (len(shape) == 2 and rng.random() < 0.7)):
            shape.insert(rng.choice([len(shape) - 1, len(shape)]), self.extent())
        (a, left), (b, right) = self.reader(shape), self.reader(shape)
        form = rng.choice([0, 0, 0, 1, 2, 3])

        def formula(m, t, *i):
            x, y = t[a][tuple(i[axis] for axis in left)], t[b][tuple(i[axis] for axis in right)]
            return [x * y, x + y, m.exp(-abs(x)) * y, m.where(i[-1] <= i[0], x, y)][form]

        return self.define(kind, shape, formula, f"form {form} of {a}{left} {b}{right}")

    def output(self, source):
        return self.define("output", self.shapes[source], lambda m, t, *i: t[source][i] + 1, source)


device, first, end = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
for seed in range(first, end):
    both = Mirrored(seed)
    both.input("n", both.extent())
    made = [both.grow() for _ in range(both.rng.randint(1, 5))]
    names = [both.output(made[-1]), both.output(both.rng.choice(made))]
    print("seed", seed, *both.log, sep="\n  ", file=sys.stderr, flush=True)
    found = lang.Program(both.graph, device)(**{name: treadle.tensor(x, device) for name, x in both.inputs.items()})
    for name in names:
        expected = both.arrays[name]
        # Matrix cores may round the other factor of a float16 one.
        np.testing.assert_allclose(found[name].numpy(), expected, atol=1e-2 * np.abs(expected).max())
print(end - first, "right")
