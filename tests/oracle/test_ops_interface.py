"""treadle.ops as PyTorch and NumPy users meet it, on the CPU. test_ops.py has the operators' results."""

import gc
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from test_python import built, package  # noqa: F401

WIDTH = 12
WEIGHT = torch.linspace(-1, 2, WIDTH)


@pytest.fixture
def ops(package):  # noqa: F811
    torch.manual_seed(0)
    return package.ops


def check(found, x, weight=WEIGHT):
    x, weight = (torch.from_numpy(np.array(each)) if isinstance(each, np.ndarray) else each for each in (x, weight))
    expected = functional.rms_norm(x.detach(), [WIDTH], weight.detach(), 1e-6)
    torch.testing.assert_close(torch.from_dlpack(found), expected)


X = torch.ones(3, WIDTH)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, WEIGHT[1:]), {}, r"weight \[H\] is \[11\], and x \[..., H\] is \[3, 12\]: they differ in H"),
        ((X, X), {}, "weight .* has 2 dimensions"),
        ((X[0, 0], WEIGHT), {}, "x .* has 0 dimensions"),
        ((X.view(1, 1, 1, 1, 1, 1, 1, 3, -1), WEIGHT), {}, "the limit is 8"),
        ((X.double(), WEIGHT), {}, "x is float64, and must be one of float32, float16, bfloat16"),
        ((X.long(), WEIGHT), {}, "x is int64"),
        ((X.cfloat(), WEIGHT), {}, "x is complex64"),
        ((X, None), {}, "weight must be a tensor, not None"),
        ((X, WEIGHT, -1), {}, "eps must be a number, and not negative"),
        ((X[:0], WEIGHT, -1), {}, "eps must be a number, and not negative"),
        ((X, WEIGHT, "small"), {}, "eps is 'small', and must be a finite number"),
        ((X, WEIGHT), {"out": torch.ones(4, WIDTH)}, "out .* differ in their first dimensions"),
        ((X, WEIGHT), {"out": X.half()}, "out is float16, and must be float32, as x is"),
        ((X, WEIGHT), {"out": X}, "out and x share memory"),
        ((X[:2], WEIGHT), {"out": X[1:]}, "out and x share memory"),
        ((X[:2, :6], WEIGHT[:6]), {"out": X[1:, :6]}, "out and x share memory"),
        ((X, WEIGHT), {"out": torch.ones(WIDTH).expand(3, -1)}, "out has the stride 0"),
        ((X, WEIGHT), {"out": torch.ones(40).as_strided([3, WIDTH], [4, 1])}, "out has elements that share memory"),
        ((X, WEIGHT), {"out": np.broadcast_to(np.ones((3, WIDTH), "f4"), (3, WIDTH))}, "out is read-only"),
        ((X.numpy()[::-1], WEIGHT), {}, "x has the stride -12 in dimension 0; give a contiguous copy"),
        ((np.frombuffer(bytearray(49), "f4", offset=1), WEIGHT), {}, "x starts in the middle of an element"),
        ((X.numpy().astype(">f4"), WEIGHT), {}, "x cannot be shared: .*byte order"),
        ((X.to("meta"), WEIGHT), {}, "x cannot be shared"),
        ((X.to_sparse(), WEIGHT), {}, "x cannot be shared"),
        ((X.cfloat().conj().imag, WEIGHT), {}, "x cannot be shared: .*resolve_neg"),
        ((X[:1].expand(2**24 + 1, -1)[:, :1], WEIGHT[:1]), {}, "rows is 16777217, and the limit is 16777216"),
    ],
)
def test_a_wrong_argument_is_named(package, ops, arguments, options, message):  # noqa: F811
    with pytest.raises(package.ArgumentError, match=message) as caught:
        ops.rms_norm(*arguments, **options)
    assert len(str(caught.value).splitlines()) == 1


def test_what_is_no_tensor_is_a_type_error(ops):
    with pytest.raises(TypeError, match="weight is of the type list"):
        ops.rms_norm(X, [1.0] * WIDTH)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0, 0],
        lambda x: x[:1, :1].expand(4, 5, -1),
        lambda x: x[:, :, :1].expand(-1, -1, WIDTH),
        lambda x: x.flatten()[1 : 1 + 5 * WIDTH].view(5, WIDTH),
        lambda x: x.permute(2, 1, 0),
        lambda x: x.view(3, 4, 3, 4, WIDTH)[::2, 1:, :2, ::3],
        lambda x: x.flatten().unfold(0, WIDTH, 5),
    ],
    ids=["vector", "expanded rows", "expanded columns", "misaligned", "permuted", "sliced", "overlapping"],
)
def test_a_view_is_read_where_it_lies(ops, view):
    x = view(torch.randn(WIDTH, WIDTH, WIDTH))
    check(ops.rms_norm(x, WEIGHT), x)


def test_out_is_returned_and_may_lie_between_the_rows_of_x(ops):
    both = torch.randn(5, 2, WIDTH)
    x, out = both.clone()[:, 0], both[:, 1]
    assert ops.rms_norm(both[:, 0], WEIGHT, out=out) is out
    check(out, x)
    assert both[:, 0].equal(x)


def test_more_rows_than_one_slice(ops):
    x, weight = torch.randn(3, 2 * 8192 + 5).T, torch.randn(2, 3)
    torch.testing.assert_close(ops.gemm(x, weight), x @ weight.T)


def test_the_result_is_of_the_first_tensors_framework(package, ops):  # noqa: F811
    x = torch.randn(3, WIDTH)
    frozen = x.numpy().copy()
    frozen.flags.writeable = False
    for given in [x, frozen, package.tensor(x)]:
        result = ops.rms_norm(given, WEIGHT)
        assert type(result) is type(given)
        check(result, x)
    codes, scale = ops.quantized_rms_norm(frozen, WEIGHT, dtype="float8_e4m3fn")
    assert (type(codes), codes.dtype, type(scale)) == (package.Tensor, "float8_e4m3fn", np.ndarray)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_parameter_needs_no_detaching(ops, mode):
    weight = torch.nn.Parameter(WEIGHT.clone())
    with mode():
        x = torch.randn(3, WIDTH)
        for result in [ops.rms_norm(x, weight), ops.rms_norm(x, weight, out=torch.empty_like(x))]:
            assert not result.requires_grad
            check(result, x)


def test_autograd_is_never_silently_wrong(package, ops):  # noqa: F811
    x = torch.randn(3, WIDTH, requires_grad=True)
    with pytest.raises(package.Error, match="quantized_rms_norm has no backward pass"):
        ops.quantized_rms_norm(x, WEIGHT)[1].sum().backward()
    with pytest.raises(package.ArgumentError, match="autograd cannot follow a write"):
        ops.rms_norm(x, WEIGHT, out=torch.empty(3, WIDTH))
    with pytest.raises(package.ArgumentError, match="autograd needs PyTorch's tensors"):
        ops.rms_norm(X.numpy(), x[0])
    saved = torch.randn(3, WIDTH)
    loss = (x * saved).sum()
    ops.rms_norm(X, WEIGHT, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_subclasses_of_a_tensor(package, ops):  # noqa: F811
    class Tagged(torch.Tensor):
        pass

    class Wrapper(torch.Tensor):
        """It has no memory of its own, as distributed and quantized tensors have none."""

        @classmethod
        def __torch_dispatch__(cls, function, types, arguments=(), options=None):
            raise NotImplementedError

    x = torch.randn(3, WIDTH)
    check(ops.rms_norm(x.as_subclass(Tagged), WEIGHT), x)
    with pytest.raises(package.ArgumentError, match=r"x cannot be shared|x has no memory"):
        ops.rms_norm(torch.Tensor._make_wrapper_subclass(Wrapper, x.shape), WEIGHT)
    x.untyped_storage().resize_(0)
    with pytest.raises(package.ArgumentError, match="x has no memory"):
        ops.rms_norm(x, WEIGHT)


def test_threads_compile_and_call_at_once(ops):
    def work(seed):
        x = torch.randn(seed + 1, WIDTH, generator=torch.Generator().manual_seed(seed))
        for _ in range(20):
            check(ops.rms_norm(x, WEIGHT, 1e-6 + seed % 2 * 1e-12), x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_tensor_of_treadles_own(package):  # noqa: F811
    source = np.arange(24, dtype="f4").reshape(4, 6)[1:, ::2]
    tensor = package.tensor(source)
    assert (tensor.shape, tensor.dtype, tensor.device) == ((3, 3), "float32", "cpu")
    shared, copied, requested = torch.from_dlpack(tensor), tensor.numpy(), np.from_dlpack(tensor, copy=True)
    shared += 1
    assert (np.from_dlpack(tensor) == source + 1).all() and (copied == source).all() and (requested == source).all()
    del tensor
    gc.collect()
    assert (shared.numpy() == source + 1).all()
    with pytest.raises(package.Error, match="abacus"):
        package.tensor(source, "abacus")


def test_a_call_keeps_no_tensor(package, ops):  # noqa: F811
    for make in [torch.clone, lambda x: x.numpy().copy()]:
        x = make(X)
        references = [weakref.ref(ops.rms_norm(x, WEIGHT)), weakref.ref(x)]
        with pytest.raises(package.ArgumentError):
            ops.rms_norm(x, x)
        del x
        gc.collect()
        assert [reference() for reference in references] == [None, None]


@pytest.fixture
def python(treadle, built, tmp_path):  # noqa: F811
    """Runs a script in a process that has NumPy, and a cache of its own."""

    def run(script="", cache=tmp_path / "cache"):
        start = """
            import os, sys, numpy as np, treadle
            def check(width=5):
                x = np.linspace(-2, 3, 300 * width, dtype="f4").reshape(-1, width)
                assert np.allclose(treadle.ops.softmax(x), np.exp(x) / np.exp(x).sum(1, keepdims=True))
            check()
        """
        command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(script)]
        environment = treadle.environment({"PYTHONPATH": str(built), "TREADLE_CACHE": str(cache)})
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
        assert result.returncode == 0, result.stderr

    return run


def test_numpy_needs_no_pytorch(python):
    python("assert 'torch' not in sys.modules")


def test_tensors_on_two_devices_are_refused(python):
    python("""
        import pytest
        x = np.ones((2, 5), "f4")
        there = treadle.tensor(x, "vulkan")
        with pytest.raises(treadle.ArgumentError, match="weight is on cpu, and x is on vulkan:0"):
            treadle.ops.rms_norm(there, x[0])
        with pytest.raises(treadle.ArgumentError, match="out is on vulkan:0, and x is on cpu"):
            treadle.ops.softmax(x, out=there)
        with pytest.raises(BufferError, match="copy it with"):
            np.from_dlpack(there)
        assert np.allclose(treadle.ops.softmax(there).numpy(), 0.2)
    """)


def test_a_forked_child_calls_and_compiles(python):
    python("""
        kept = treadle.tensor(np.ones((300, 5), "f4"))
        if (child := os.fork()) == 0:
            check(), check(6)
            assert np.allclose(treadle.ops.softmax(kept).numpy(), 0.2)
            del kept
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        check(7)
    """)


def test_the_cache_serves_the_next_process_unless_it_is_damaged(python, tmp_path):
    python()
    [file] = (tmp_path / "cache").rglob("*.tlib")
    written, whole = file.stat(), file.read_bytes()
    python()
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)
    middle = len(whole) // 2
    for damaged in [whole[:middle], whole[:middle] + bytes(each ^ 0xFF for each in whole[middle:])]:
        file.write_bytes(damaged)
        python()
        assert file.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_done_without(python, tmp_path):
    (tmp_path / "file").touch()
    python(cache=tmp_path / "file" / "cache")


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="it reads Linux's count of resident pages")
def test_many_calls_leak_nothing(python):
    python("""
        x = np.ones((1, 5), "f4")
        def pages_after(calls):
            for _ in range(calls):
                np.from_dlpack(treadle.ops.softmax(treadle.tensor(treadle.ops.softmax(x))))
            return int(open("/proc/self/statm").read().split()[1])
        before, references = pages_after(1000), sys.getrefcount(x)
        assert pages_after(20000) - before < 64
        assert sys.getrefcount(x) == references
    """)
