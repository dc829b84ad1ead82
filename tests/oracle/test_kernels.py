"""treadle.lang on the CPU, in this process: each call against NumPy, and each misuse."""

import math
import re
from functools import reduce

import numpy as np
import pytest
import torch
from test_python import built, package  # noqa: F401 (fixtures)

TARGETS = {
    "cpu:x86-64-v3": "vfmadd",
    "cpu:aarch64": "fmla",
    "vulkan": "OpEntryPoint",
    "mi300x": "v_mfma",
    "cuda:sm_80": "mma.sync",
}


@pytest.fixture(scope="module")
def lang(package):  # noqa: F811
    return package.lang


@pytest.fixture(scope="module")
def refused(package):  # noqa: F811
    return lambda words: pytest.raises(package.Error, match=re.escape(words))


def random(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def apply_each(lang, formulas, *arrays, dtype="float32"):
    """One program, with an output for each formula of the arrays' elements."""
    graph = lang.Graph("each")
    inputs = [graph.input(f"x{n}", len(array), array.dtype) for n, array in enumerate(arrays)]
    for n, formula in enumerate(formulas):
        graph.output(f"y{n}", len(arrays[0]), lambda i, f=formula: f(*(x[i] for x in inputs)), dtype)
    results = lang.Program(graph)(*arrays)
    return list(results.values()) if len(formulas) > 1 else [results]


def gemm(lang, n=24, k=32, dtype="float32", most=40):
    graph = lang.Graph("gemm")
    m = graph.size("m", most)
    a, b = graph.input("a", (m, k), dtype), graph.input("b", (n, k), dtype)
    product = graph.sum("product", (m, n), k, lambda i, j, r: a[i, r] * b[j, r])
    graph.output("c", (m, n), lambda i, j: product[i, j])
    return graph


def check_gemm(program):
    a, b = random(13, 32), random(24, 32)
    np.testing.assert_allclose(program(a, b), a @ b.T, atol=1e-5)


def test_operators_on_integers_match_numpys(lang):
    formulas = [
        lambda a, b: (a + b) * (3 - b) - -a + abs(a),
        lambda a, b: a // 7 + a % 5 + 100 // (b % 8 + 1) + 100 % (b % 8 + 1),
        lambda a, b: (a & b | 5) ^ ~b ^ (6 & a) ^ (1 | b) ^ (9 ^ a),
        lambda a, b: (a << 3) + (abs(a) >> b % 4) + (1 << b % 9) + (4096 >> b % 9),
        lambda a, b: (a < b) + 2 * (a <= b) + 4 * (a > b) + 8 * (a >= b) + 16 * (a == b) + 32 * (a != b),
        lambda a, b: (a < 0) & ~(b < 0) | (a == 3) ^ (b > 9),
    ]
    a, b = np.random.default_rng(0).integers(-20, 20, (2, 400), np.int32)
    for found, formula in zip(apply_each(lang, formulas, a, b, dtype="int32"), formulas, strict=True):
        np.testing.assert_array_equal(found, formula(a, b))


def test_a_shift_takes_five_bits_and_fills_with_zeros(lang):
    a, b = np.full(4, -8, np.int32), np.array([1, 31, 32, 33], np.int32)
    left, right = apply_each(lang, [lambda a, b: a << b, lambda a, b: a >> b], a, b, dtype="int32")
    np.testing.assert_array_equal(left, a << b % 32)
    np.testing.assert_array_equal(right.view(np.uint32), a.view(np.uint32) >> (b % 32).astype(np.uint32))


def test_functions_of_floats_match_numpys(lang):
    sizes = np.geomspace(1e-30, 80, 500)
    x = np.concatenate([sizes, -sizes, np.linspace(-9, 9, 1001), [0.5, 1.5, 2.5]]).astype(np.float32)
    rows = [
        (lang.tanh, np.tanh, 0),
        (lang.erf, np.vectorize(math.erf), 4e-7),
        (lang.exp, np.exp, 0),
        (lang.sin, np.sin, 2e-6),
        (lang.cos, np.cos, 2e-6),
        (lang.round, np.rint, 0),
        (lambda x: lang.log(abs(x) + 1e-30), lambda x: np.log((np.abs(x) + 1e-30).astype(np.float32)), 1e-7),
        (lambda x: lang.sqrt(abs(x)), lambda x: np.sqrt(np.abs(x)), 0),
        (lambda x: lang.to_float(lang.to_int(x)) / 2, lambda x: np.trunc(x) / 2, 0),
        (lambda x: lang.minimum(lang.maximum(x, -1), 2), lambda x: np.clip(x, -1, 2), 0),
        (
            lambda x: lang.where(x > 1, 1 / x, np.float32(3) * x),
            lambda x: np.where(x > 1, 1 / np.maximum(x, 1), 3 * x),
            0,
        ),
    ]
    for found, (_, exact, margin) in zip(apply_each(lang, [row[0] for row in rows], x), rows, strict=True):
        np.testing.assert_allclose(found, exact(x.astype(np.float64)), rtol=1e-5, atol=margin)


def test_functions_keep_their_special_values(lang):
    x = np.array([0, 1, -1, np.inf, -np.inf, np.nan, 3e38, 1e-37], np.float32)
    with np.errstate(all="ignore"):
        expected = [np.log(x), np.tanh(x), np.vectorize(math.erf)(x)]
    np.testing.assert_allclose(apply_each(lang, [lang.log, lang.tanh, lang.erf], x), expected, rtol=1e-6, atol=4e-7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32, torch.int8, torch.uint8], ids=str)
def test_loads_widen_and_stores_narrow(lang, dtype):
    graph = lang.Graph("types")
    x = graph.input("x", 7, dtype)
    narrow = graph.compute("narrow", 7, lambda i: x[i] * 1.7, dtype)
    graph.output("y", 7, lambda i: narrow[6 - i] + 1, dtype)
    given = (torch.arange(7) * 9).to(dtype)
    assert torch.equal(lang.Program(graph)(given), (given.float() * 1.7).to(dtype).flip(0) + 1)


def test_kernels_compose_into_a_graph(lang):
    graph = lang.Graph("network")
    rows = graph.size("rows", 16)
    ids, table = graph.input("ids", rows, "int32"), graph.input("table", (9, 32))
    graph.input("unused", 3)
    w1, w2 = random(48, 32), random(10, 48)
    up, down = graph.weight("up", "f32", 48, 32, w1), graph.weight("down", "f16", 10, 48, w2.astype(np.float16))
    graph.weight("idle", "f32", 1, 32, w1[0])
    x = graph.compute("x", (rows, 32), lambda i, k: table[ids[i], k])
    hidden = graph.linear("hidden", x, up, "float32")
    scores = graph.sum("scores", (rows, 10), 48, lambda i, j, k: lang.maximum(hidden[i, k], 0) * down[j, k])
    high = graph.max("high", rows, 10, lambda i, j: scores[i, j])
    best = graph.min("best", rows, 10, lambda i, j: lang.where(scores[i, j] == high[i], j, 10))
    graph.output("choice", rows, lambda i: best[i], "int32")
    graph.output("margins", (rows, 10), lambda i, j: high[i] - scores[i, j])
    program = lang.Program(graph)
    assert len(program.kernels) > 1 and (x.shape[1], x.shape[0].constant) == (32, None)

    for count in (16, 1, 0):
        chosen, vectors = np.arange(count, dtype=np.int32) * 5 % 9, random(9, 32)
        expected = np.maximum(vectors[chosen] @ w1.T, 0) @ w2.astype(np.float16).T
        margins = np.empty((count, 10), np.float32)
        found = program(chosen, unused=random(3), table=vectors, margins=margins)
        assert found["margins"] is margins
        np.testing.assert_array_equal(found["choice"], expected.argmax(1))
        np.testing.assert_allclose(margins, expected.max(1, keepdims=True) - expected, atol=1e-4)
    # An index from memory cannot take a kernel out of its buffers.
    assert program(np.array([-(2**31), 2**31 - 1], np.int32), vectors, random(3))["choice"].shape == (2,)


@pytest.mark.parametrize("target", TARGETS)
def test_each_stage_prints_for_each_back_end(lang, refused, target):
    program = lang.Program(gemm(lang, 64, 64, "float16", 64), target=target)
    texts = {stage: program.text(stage) for stage in ["algorithm", "trace", "scheduled", "per-lane", "assembly"]}
    assert all(program.kernels[0].name in text for text in texts.values()) and len(set(texts.values())) == 5
    assert "product.i2" in texts["algorithm"] and "split" in texts["trace"] and TARGETS[target] in texts["assembly"]
    with refused("there is no stage 'ptx'"):
        program.text("ptx")


def test_steps_change_the_code_and_replay_to_the_same(lang):
    program = lang.Program(gemm(lang))
    (s,) = program.kernels
    assert s.blocks() == ["product", "c"]
    check_gemm(program)
    by_default = program.text("assembly")
    i, j = s.loops("c")
    outer, lanes = s.split(j, 8)
    tile = s.fuse(i, outer)
    s.parallel(tile)
    s.vectorize(lanes)
    copy = s.cache_read("b", ["product"])
    s.set_layout(copy, [lang.Digit(1, 1, 32), lang.Digit(0, 1, 24)])
    s.compute_at("product", tile)
    _, _, column, k = s.loops("product")
    part, term = s.split(k, 5)
    s.pad("product")
    s.reorder(part, term, column)
    s.unroll(term)
    s.vectorize(column)
    s.prefetch("a", 64)
    check_gemm(program)
    assert copy in str(s) and program.text("assembly") != by_default

    again = lang.Program(gemm(lang))
    again.kernels[0].replay(s.trace())
    assert again.text("assembly") == program.text("assembly")
    s.use_rules()
    assert program.text("assembly") == by_default
    s.use_rules({"cpu.tokens": s.choices()["cpu.tokens"][0]})
    assert program.text("assembly") != by_default
    check_gemm(program)


def test_partial_sums_and_copies_keep_the_result(lang):
    program = lang.Program(gemm(lang))
    (s,) = program.kernels
    store = s.cache_write("product")
    s.inline_block(store)
    assert store not in s.blocks()
    left, right = s.cache_read("a", ["product"]), s.cache_read("b", ["product"])
    combine, loop = s.rfactor(s.split(s.loops("product")[-1], 4)[1])
    assert loop in s.loops(combine) and {left, right} < set(s.blocks())
    check_gemm(program)


def test_merge_joins_two_loops(lang):
    graph = lang.Graph("ends")
    x = graph.input("x", (5, 9))
    low, high = graph.min("low", 5, 9, lambda i, j: x[i, j]), graph.max("high", 5, 9, lambda i, j: x[i, j])
    graph.output("span", 5, lambda i: high[i] - low[i])
    program = lang.Program(graph)
    (s,) = program.kernels
    assert s.merge(s.loops("low")[0], s.loops("high")[0]) == s.loops("low")[0] == s.loops("high")[0]
    np.testing.assert_array_equal(program(random(5, 9)), np.ptp(random(5, 9), axis=1))


def test_online_makes_one_pass_of_a_softmax(lang):
    graph = lang.Graph("logsumexp")
    n = graph.size("n", 100)
    x = graph.input("x", (3, n))
    peak = graph.max("peak", 3, n, lambda i, j: x[i, j])
    total = graph.sum("total", 3, n, lambda i, j: lang.exp(x[i, j] - peak[i]))
    graph.output("y", 3, lambda i: peak[i] + lang.log(total[i]))
    program = lang.Program(graph)
    (s,) = program.kernels
    (row,) = s.loops("y")
    s.compute_at("total", row)
    s.compute_at("peak", row)
    step, weights = s.online("peak", 16)
    assert step in s.loops(weights) and step in s.loops("total")
    given = random(3, 37) * 200
    np.testing.assert_allclose(program(given), np.logaddexp.reduce(given, axis=1), rtol=1e-6)


def test_factor_pack_and_tensorize_make_integer_dots(lang):
    codes = np.random.default_rng(0).integers(0, 16, (6, 64), np.uint8)
    nibbles = lang.Format("nibbles", 2, 1, [lang.Field("code", "uint4", 1, lambda i: 4 * i)], lambda code: code - 8)
    graph = lang.Graph("dots")
    weight = graph.weight("weight", nibbles, 6, 64, codes[:, ::2] | codes[:, 1::2] << 4)
    product = graph.linear("product", graph.input("x", (2, 64)), weight)
    graph.output("y", (2, 6), lambda i, j: product[i, j])
    program = lang.Program(graph)
    (s,) = program.kernels
    dots = s.factor("product", 32)
    _, word = s.split(s.loops(dots)[-1], 4)
    s.pack("code", dots, 4)
    s.tensorize([word], "bytewise")
    x = random(2, 64)
    np.testing.assert_allclose(program(x), x @ (codes.T - 8.0), atol=0.3)


def test_distribute_and_cache_operand_give_the_steps_of_matrix_cores(lang):
    program = lang.Program(gemm(lang, 64, 64, "float16"), target="cuda:sm_80")
    (s,) = program.kernels
    left = s.cache_operand("product", 0)
    lanes, own = s.distribute(s.loops(left)[1], [lang.Digit(extent=32, thread_stride=1), lang.Digit(extent=2)])
    assert s.loops(left)[-2:] == [lanes, own] and "%tid.x" in program.text("assembly")


def tiled(s):
    s.split("c.i0", 16)
    s.split("c.i1", 32)
    s.reorder("c.i1.0", "c.i0.1")
    s.parallel(s.fuse("c.i0.0", "c.i1.0"))
    s.compute_at("product", "c.i0.0.fused", full_tile=True)


GPU = "cuda:sm_80"
CORES = "use_matrix_cores('product', 'c.i0.1', 'c.i1.1', "
WRONG_STEPS = [
    ("cpu", "split('i', 4)", "has no loop i"),
    ("cpu", "loops('d')", "has no block d; it has product, c"),
    ("cpu", "split('c.i0', 0)", "split: loop c.i0 cannot be split by 0"),
    ("cpu", "split('c.i0', -1)", "split: c.i0 cannot take -1"),
    ("cpu", "split('c.i0', 2**31 - 1)", "split: c.i0 cannot take 2147483647"),
    ("cpu", "split('c.i0', 2**20, 2**20)", "the factors of loop c.i0 make a tile of more than"),
    ("cpu", "split('c.i0')", "split needs 1 names and 1 numbers"),
    ("cpu", "fuse('c.i1', 'c.i0')", "fuse: loop c.i0 is not all that c.i1 holds"),
    ("cpu", "fuse('product.i1', 'product.i2')", "only one of loops product.i1 and product.i2 reduces"),
    ("cpu", "reorder('c.i0', 'product.i0')", "are not one perfect nest"),
    ("cpu", "merge('product.i0', 'c.i0')", "merge: loop product.i0 cannot wait"),
    ("cpu", "parallel('product.i2')", "loop product.i2 reduces"),
    ("cpu", "parallel('c.i1')", "loop c.i1 is inside c.i0, but groups must be outermost"),
    ("cpu", "unroll('c.i0')", "the extent of loop c.i0 is not a constant"),
    ("cpu", "unroll('product.i1', 'product.i2')", "loop product.i2 would make more than 16384 copies"),
    ("cpu", "vectorize('c.i1')", "loop c.i1 has 4096 turns, and a vector at most 256"),
    ("cpu", "bind('c.i1')", "which has no groups of threads"),
    ("cpu", "compute_at('c', 'product.i0')", "compute_at: block c writes the argument"),
    ("cpu", "inline_block('product')", "block product is a reduction"),
    ("cpu", "cache_read('a', ['c'])", "block c does not read a"),
    ("cpu", "cache_read('a', [])", "name a block that reads a"),
    ("cpu", "cache_operand('c', 0)", "block c has no sum of products"),
    ("cpu", "set_scope('a', 'shared')", "buffer a can only change between shared and registers"),
    ("cpu", "set_scope('product', 'local')", "can be shared or register, not 'local'"),
    ("cpu", "set_layout('a', [Digit()])", "the caller decides the layout of argument a"),
    ("cpu", "set_layout('product', [Digit(5, 1, 2)])", "in dimension 5 of 2"),
    ("cpu", "set_layout('product', [Digit(0, 0, 2)])", "set_layout: product cannot take 0"),
    ("cpu", "set_layout('product', [Digit(0, 1, 2**20), Digit(1, 1, 2**20)])", "make more than 2^31 places"),
    ("cpu", "pack('a', 'product', 4)", "the caller decides the layout of argument a"),
    ("cpu", "alternate('product')", "buffer product is not shared"),
    ("cpu", "pipeline('product.i2', 9)", "loop product.i2 cannot load 9 turns ahead"),
    ("cpu", "rfactor('c.i0')", "loop c.i0 does not reduce"),
    ("cpu", "factor('product', 0)", "factor: product cannot take 0"),
    ("cpu", "factor('product', 32)", "block product does not sum products of integers"),
    ("cpu", "online('product', 32)", "block product must first be placed in a tile"),
    ("cpu", "distribute('c.i1', [])", "give loop c.i1 a digit"),
    ("cpu", "tensorize(['product.i2'], 'magic')", "has no instruction magic; it has"),
    ("cpu", "tensorize([], 'magic')", "give one reduction loop, or m, n and k"),
    ("cpu", "use_rules({'cpu.speed': 1})", "has no decision cpu.speed; it has"),
    ("cpu", "use_rules({'cpu.tokens': 5})", "but must be one of"),
    ("cpu", "replay('split c.i0 : 4')", "the first line must be 'treadle-trace 1'"),
    ("cpu", "replay('treadle-trace 1\\nsplit c.i0 : 4\\nspin c.i1')", "no schedule primitive 'spin'"),
    ("cpu", "replay('treadle-trace 1\\nstart_early')", "cannot do this"),
    ("cpu", "tiled " + CORES + ")", "which has no matrix cores"),
    (GPU, "vectorize('product.i2')", "which has no vector lanes"),
    (GPU, "bind('c.i1')", "loop c.i1 needs 4096 threads in a group"),
    (GPU, "tiled bind('c.i0.1', 3)", "both must be powers of two"),
    (GPU, "tensorize(['product.i0', 'product.i1', 'product.i2'], 'mfma.16x16x16.f16')", "it has mma."),
    (GPU, "use_matrix_cores('product', 'c.i0', 'c.i1')", "block product must first be placed in a group's loop"),
    (GPU, "use_matrix_cores('c', 'c.i0', 'c.i1')", "block c is not one sum of products"),
    (GPU, "tiled " + CORES + "2, 2)", "loop c.i0.1 has 16 turns, which 2 subgroups cannot share"),
    (GPU, "tiled " + CORES + "1, 0)", "loop c.i1.1 has 32 turns, which 0 subgroups cannot share"),
    (GPU, "tiled " + CORES + "1, 1, 24)", "loop product.i2 cannot go in steps of 24"),
    (GPU, "tiled use_matrix_cores('product', 'c.i1.1', 'c.i0.1')", "give the rows first"),
]


@pytest.mark.parametrize(("target", "step", "words"), WRONG_STEPS, ids=[row[1] for row in WRONG_STEPS])
def test_a_wrong_step_names_its_cause_and_changes_nothing(lang, refused, target, step, words):
    (s,) = lang.Program(gemm(lang, n=4096), target=target).kernels
    if step.startswith("tiled "):
        tiled(s)
    before = str(s), s.trace()
    with refused(words):
        eval("s." + step.removeprefix("tiled "), {"s": s, "Digit": lang.Digit})
    assert (str(s), s.trace()) == before


def test_what_only_a_whole_schedule_shows_is_refused_when_it_is_built(lang, refused):
    program = lang.Program(gemm(lang, n=64), target=GPU)
    (s,) = program.kernels
    tiled(s)
    s.bind("c.i1.1")
    s.bind("product.i0")
    with refused("block c touches registers of product that another thread holds"):
        program.text("assembly")

    program = lang.Program(gemm(lang, n=4096, most=4096))
    (s,) = program.kernels
    s.compute_at("product", s.split("c.i0", 4096)[0])
    with refused("with product, a thread holds more than"):
        program(random(1, 32), random(4096, 32))


def test_a_pipelined_loop_stays_in_order(lang, refused):
    (s,) = lang.Program(gemm(lang)).kernels
    s.pipeline("c.i1")
    with refused("vectorize: loop c.i1 is pipelined"):
        s.vectorize("c.i1")


def test_a_layout_cannot_name_threads_that_no_loop_has(lang, refused):
    program = lang.Program(gemm(lang))
    (s,) = program.kernels
    s.compute_at("product", "c.i0")
    s.set_layout("product", [lang.Digit(1, 1, 32, thread_stride=1)])
    with refused("buffer product spreads it over threads"):
        check_gemm(program)


def test_indices_that_would_overflow_are_refused(lang, refused):
    program = lang.Program(gemm(lang, n=2**20, most=2**20))
    (s,) = program.kernels
    with refused("an index over c.i0, c.i1 may not fit in 32 bits"):
        s.fuse("c.i0", "c.i1")
    s.parallel("c.i0")
    with refused("loop c.i1 may need more than 2^31 groups"):
        s.parallel("c.i1")
    with refused("buffer product"):
        program.text("assembly")


WRONG_GRAPHS = [
    ("Graph('a b')", "'a b' is no name"),
    ("g.input('x', 3)", "already has something named x"),
    ("g.input('z', ())", "a tensor needs a dimension"),
    ("g.input('z', [1] * 17)", "at most 16 dimensions"),
    ("g.input('z', 0)", "the extent 0 must be"),
    ("g.input('z', 2.5)", "must be made of sizes and integers"),
    ("g.input('z', 2**31)", "does not fit in 32 bits"),
    ("g.input('z', 3, 'float64')", "a graph's tensor cannot be float64"),
    ("g.input('z', other_n)", "a size of another graph"),
    ("g.input('z', kept + 1)", "holds an index"),
    ("g.size('k', 1)", "its most is 1"),
    ("g.output('y', n, lambda i: x[i])", "x has 2 dimensions, and was given 1"),
    ("g.output('y', n, lambda i: x[i, i / 2])", "is no integer"),
    ("g.output('y', n, lambda i: x[i, -1])", "the index -1 is outside its extent, 4"),
    ("g.output('y', n, lambda i: x[i, 4])", "the index 4 is outside"),
    ("g.output('y', n, lambda i: x[kept, 0])", "kept from another formula"),
    ("g.output('y', n, lambda i: i + kept)", "kept from another formula"),
    ("g.output('y', n, lambda i: other_x[i, 0])", "only in a formula of its own graph"),
    ("g.output('y', n, lambda i: other_element)", "of another graph"),
    ("g.output('y', n, lambda i: other_n * 2)", "of another graph"),
    ("g.output('y', n, lambda i: g.sum('s', 1, 4, lambda _, k: x[i, k])[0])", "cannot be defined inside"),
    ("g.output('y', n, lambda i: 8 // i)", "may be below 1"),
    ("g.output('y', n, lambda i: x[i, 0] % 2)", "both sides must be integers"),
    ("g.output('y', n, lambda i: i << 32)", "cannot shift by 32 bits"),
    ("g.output('y', n, lambda i: where(i, 1, 0))", "is no bool"),
    ("g.output('y', n, lambda i: sum(x[i + k, 0] for k in range(10**5)))", "operations deep"),
    ("g.output('y', n, lambda i: reduce(lambda v, _: tanh(v), range(900), i))", "too many operations deep"),
    ("x[0, 0]", "only in a formula"),
    ("g.weight('w', 'q9', 1, 32, b'')", "there is no weight format 'q9'"),
    ("g.weight('w', 'q4_0', 2, 32, bytes(18))", "take 36 bytes, and 18 were given"),
    ("g.linear('p', x, x)", "the second operand must be a weight"),
    ("g.linear('p', x, g.weight('w', 'f32', 1, 8, bytes(32)))", "with 8 columns"),
    ("g.linear('p', other_x, g.weight('w', 'f32', 1, 4, bytes(16)))", "of another graph"),
    ("g.linear('p', x, g.weight('w', 'f32', 1, 4, bytes(16)), 'int4')", "operands is 'int4'"),
    ("Format('f', 0, 1, [], None.__eq__)", "a block needs a field"),
    ("Format('f', 2, 1, [Field('a', 'uint3', 1, lambda i: 0)], lambda a: a)", "there is no type 'uint3'"),
    ("Format('f', 2, 1, [Field('a', 'uint4', 3, lambda i: 0)], lambda a: a)", "a group of 3 does not divide"),
    ("Format('f', 2, 2, [Field('a', 'uint4', 1, lambda i: 6 * i)], lambda a: a)", "value 1 is at bit 6"),
    ("Format('f', 2, 1, [Field('a', 'uint4', 1, lambda i: i / 2)], lambda a: a)", "its bit_offset is no integer"),
    ("Format('f', 2, 1, [Field('a', 'uint4', 1, lambda i: 4 * i)], lambda a: a * n)", "of another graph"),
    ("Program(g)", "graph g has no output"),
    ("g.output('y', g.size('k', 9), lambda i: i) or Program(g)", "no input has the extent k"),
    ("g.output('y', n, lambda i: i) or Program(g, target='abacus')", "abacus"),
]


@pytest.mark.parametrize(("call", "words"), WRONG_GRAPHS, ids=[row[0] for row in WRONG_GRAPHS])
def test_a_wrong_definition_names_its_cause(lang, refused, call, words):
    names = {name: getattr(lang, name) for name in lang.__all__} | {"reduce": reduce}
    for prefix in ("other_", ""):
        graph = names[prefix + "g"] = lang.Graph("g")
        n = names[prefix + "n"] = graph.size("n", 9)
        x = names[prefix + "x"] = graph.input("x", (n, 4))
        graph.compute("t", n, lambda i, p=prefix, x=x: names.update({p + "kept": i, p + "element": x[0, 0]}) or 0)
    with refused(words):
        eval(call, names)
    graph.output("fine", n, lambda i: names["element"] + i)


@pytest.mark.parametrize(
    "formula",
    [lambda x, i: max(x[i], 0), lambda x, i: 0 < i < 2, lambda x, i: None, lambda x, i: sum(x), lambda x, i: x[:2]],
)
def test_python_that_cannot_be_traced_is_a_type_error(lang, formula):
    graph = lang.Graph("g")
    x = graph.input("x", 3)
    with pytest.raises(TypeError):
        graph.output("y", 3, lambda i: formula(x, i))


WRONG_CALLS = [
    ("a", "the input b is missing"),
    ("a, b, c", "its outputs by name"),
    ("a, a=b", "given both by position and by name"),
    ("a, b, d=c", "has no tensor d; it has a, b, c"),
    ("a, b.astype('float16')", "b is float16, and must be float32"),
    ("a, b[0]", "b has 1 dimensions"),
    ("a, b[:5]", "b has the shape [5, 32], and must have [24, 32]"),
    ("a, b.T.copy().T", "b must be contiguous"),
    ("a.repeat(20, 0), b", "the size m is 60, and the program is for up to 40"),
    ("a, b, c=b.reshape(-1)[:72].reshape(3, 24)", "share memory"),
]


@pytest.mark.parametrize(("arguments", "words"), WRONG_CALLS, ids=[row[0] for row in WRONG_CALLS])
def test_a_wrong_call_names_its_cause(lang, refused, arguments, words):
    with refused(words):
        eval(
            f"f({arguments})",
            {"f": lang.Program(gemm(lang)), "a": random(3, 32), "b": random(24, 32), "c": random(3, 24)},
        )


def test_a_program_for_a_target_runs_only_where_it_can(lang, refused):
    check_gemm(lang.Program(gemm(lang), target="cpu"))
    with refused("cannot run this program for"):
        check_gemm(lang.Program(gemm(lang), target="mi300x"))


def test_tune_refuses_what_it_cannot_search(lang, refused):
    with refused("make it for a device"):
        lang.Program(gemm(lang), target="mi300x").tune(1)
    program = lang.Program(gemm(lang))
    for arguments, words in [
        ((0,), "the budget is 0"),
        ((1, {"n": 3}), "has no size n"),
        ((1, {"m": 41}), "from 1 to 40"),
    ]:
        with refused(words):
            program.tune(*arguments)
    program.kernels[0].parallel("c.i0")
    with refused("has steps of its own"):
        program.tune(1)
