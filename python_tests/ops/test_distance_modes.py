"""The distance ops among the rest of PyTorch: types, strides, compilers, threads and mistakes."""

import _thread
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from cgl_ext import _C, coverage_select, mmd2, mmd_test, radius_count
from cgl_ext.features import SparseRows
from cgl_ext.reference import mmd as reference


def everything(x, y, labels):
    x = x.detach().requires_grad_()
    value = mmd2(x, y, kernel="laplacian")
    chosen = coverage_select(x, labels, 2, generator=torch.Generator().manual_seed(0))
    test = mmd_test(x, y, 20, generator=torch.Generator().manual_seed(0))
    return value, *torch.autograd.grad(value, x), radius_count(x, labels, 3.0), chosen, test


def inputs(device, rows=30):
    x, y = torch.randn(2, rows, 6, device=device)
    return x, y, torch.arange(rows, device=device) % 3


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_any_strides_and_label_type(real_device):
    x, y, labels = inputs(real_device)
    x, y, labels = x.T.contiguous().T[::2], y[:1].expand(7, -1), labels[::2]
    expected = everything(x.contiguous(), y.contiguous(), labels.contiguous())
    assert_same(everything(x, y, labels), expected)
    assert_same(everything(x, y, labels.to(torch.uint8)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_inputs_are_summed_in_float32(real_device, dtype):
    x, y, labels = inputs(real_device)
    value, gradient, *counts = everything(x.to(dtype).float(), y, labels)
    expected = value, gradient.to(dtype), *counts
    assert_same(everything(x.to(dtype), y, labels), expected)
    with torch.autocast(real_device.type, dtype=dtype):
        assert_same(everything(x.to(dtype), y, labels), expected)


def test_a_second_derivative_raises_even_beside_other_terms(real_device):
    x, y, _ = inputs(real_device)
    x.requires_grad_()
    (gradient,) = torch.autograd.grad(mmd2(x, y) + x.square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiable once"):
        gradient.sum().backward()


def test_backward_scales_and_can_run_twice(real_device):
    x, y, _ = inputs(real_device)
    value = mmd2(x.requires_grad_(), y)
    (once,) = torch.autograd.grad(value, x, retain_graph=True)
    assert_same(torch.autograd.grad(-2 * value, x)[0], -2 * once)


def test_torch_func(real_device):
    x, y, _ = inputs(real_device)
    for transform, alphas in (torch.func.grad, "median"), (torch.func.jacrev, (1, 0.1)):
        leaves = [sample.cpu().clone().requires_grad_() for sample in (x, y)]
        expected = torch.autograd.grad(reference.mmd2(*leaves, alphas=alphas), leaves)
        found = transform(partial(mmd2, alphas=alphas), argnums=(0, 1))(x, y)
        torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("both", [True, False])
def test_opcheck(real_device, both):
    x, y, labels = inputs(real_device)
    torch.library.opcheck(torch.ops.cgl_ext.radius_count, (x, labels, 3.0))
    arguments = (
        x.requires_grad_(),
        y.requires_grad_(both),
        [1.0, 0.1] * both,
        True,
        not both,
        True,
        both,
    )
    torch.library.opcheck(torch.ops.cgl_ext.mmd2, arguments)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_as_one_graph(real_device, dynamic):
    def model(x, y, labels, alpha):
        value = mmd2(x.relu(), y.T, alphas=(alpha, 1), kernel="laplacian")
        return 3 * value + mmd2(x, y.T, alphas="median", unbiased=True), radius_count(
            x, labels, 30 * alpha
        )

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for rows, alpha in [(30, 0.1), (17, 0.2)]:
        x, y, labels = inputs(real_device, rows)
        results = [f(x.requires_grad_(), y.T, labels, alpha) for f in (compiled, model)]
        assert_same(*results)
        assert_same(*(torch.autograd.grad(value, x) for value, _ in results))


def test_selection_inside_a_compiled_function(real_device):
    x, _, labels = inputs(real_device)

    def chosen(x):
        return x[coverage_select(2 * x, labels, 2)] + 1

    results = []
    for function in (chosen, torch.compile(chosen, backend="aot_eager")):
        torch.manual_seed(1)
        results.append(function(x))
    assert_same(*results)


def test_several_python_threads(real_device):
    cases = [inputs(real_device, rows) for rows in range(300, 308)]
    expected = [everything(*case) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda case: everything(*case), cases)), expected)


@pytest.fixture
def interruptible():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("op", ["mmd2", "mmd_test", "dense", "sparse"])
def test_ctrl_c_stops_a_call_that_would_take_minutes(op, interruptible):
    x = torch.randn(1_000_000, 2) if op != "sparse" else torch.zeros(500_000, 100)
    labels = torch.arange(len(x))
    timer = threading.Timer(0.5, _thread.interrupt_main)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        if op in ("dense", "sparse"):
            radius_count(x, labels, 1.0)
        mmd2(x[:300_000], x[-300_000:]) if op == "mmd2" else mmd_test(x[:300_000], x[-300_000:], 9)
    assert time.monotonic() - start < 20


def test_workspaces_are_a_few_copies_of_the_input(device):
    x = torch.empty(100_000, 128, device=device)
    assert _C.mmd2_workspace(x, x, True) < 5 * 2 * x.nbytes
    assert _C.mmd_test_workspace(x, x, 1001) < 4 * 2 * x.nbytes
    assert _C.radius_count_workspace(x) < 4 * x.nbytes


X, LABELS = torch.zeros(4, 3), torch.arange(4)
WITH_NAN = X.index_fill(0, torch.tensor(2), math.nan)
SPARSE_NAN = SparseRows.of(torch.nn.functional.pad(WITH_NAN, (0, 500)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mmd2(X.numpy(), X), TypeError, "x must be a torch.Tensor, got ndarray"),
        (lambda: mmd2(X, X.long()), TypeError, "y must hold floating-point"),
        (lambda: mmd2(X.to_sparse(), X), TypeError, "x must be dense"),
        (lambda: mmd2(X, X.double()), TypeError, "both be float64"),
        (lambda: mmd2(X[0], X), ValueError, r"\[rows, width\], got \[3\]"),
        (lambda: mmd2(X, X.T), ValueError, "one width, got 3 and 4"),
        (lambda: mmd2(X, X.to("meta")), ValueError, "one device"),
        (lambda: mmd2(X[:1].expand(2**31, -1), X), ValueError, "at most 2147483647 rows"),
        (lambda: mmd2(X, X, kernel="gauss"), ValueError, "did you mean 'gaussian'"),
        (lambda: mmd2(X, X, alphas=0.1), TypeError, "sequence of numbers"),
        (lambda: mmd2(X, X, alphas=[]), ValueError, "positive"),
        (lambda: mmd2(X, X, alphas=[1, -1]), ValueError, "positive"),
        (lambda: mmd2(X, X, alphas=[math.nan]), ValueError, "positive"),
        (lambda: mmd2(X, X, alphas=[1] * 33), ValueError, "at most 32 alphas"),
        (lambda: mmd2(X, X, alphas="mean"), ValueError, '"median" or a sequence'),
        (lambda: mmd2(X[:1], X, unbiased=True), ValueError, "at least 2 rows in each sample"),
        (lambda: mmd_test(X, X.T), ValueError, "one width, got 3 and 4"),
        (lambda: mmd_test(X, X[:0]), ValueError, "each sample needs a row"),
        (lambda: mmd_test(X, WITH_NAN), ValueError, "row 2 of y holds NaN"),
        (lambda: mmd_test(X, X, 0), ValueError, "permutations must be at least 1"),
        (lambda: mmd_test(X, X, 1e3), TypeError, "permutations must be a whole number"),
        (lambda: coverage_select(SPARSE_NAN, LABELS, 1), ValueError, "row 2 of x holds NaN"),
        (lambda: radius_count(X, LABELS.float(), 1), TypeError, "integers, got torch.float32"),
        (lambda: radius_count(X, [0, 1, 2, 3], 1), TypeError, "integers, got list"),
        (lambda: radius_count(X, LABELS[1:], 1), ValueError, r"shape \[4\], got \[3\]"),
        (lambda: radius_count(X, LABELS.to("meta"), 1), ValueError, "one device"),
        (lambda: radius_count(X, LABELS, -1), ValueError, "radius must be 0 or more"),
        (lambda: radius_count(X, LABELS, math.nan), ValueError, "radius must be 0 or more"),
        (lambda: radius_count(X, LABELS, None), TypeError, "radius must be a number"),
        (lambda: radius_count(WITH_NAN, LABELS, 1), ValueError, "row 2 of x holds NaN"),
        (lambda: coverage_select(WITH_NAN, LABELS, 1), ValueError, "row 2 of x holds NaN"),
        (lambda: coverage_select(X, LABELS, -1), ValueError, "budget must not be negative"),
        (lambda: coverage_select(X, LABELS, 0.5), TypeError, "budget must be a whole number"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_on_a_side_stream_and_the_last_gpu(gpu):
    case = inputs(gpu, 3000)
    expected = everything(*case)
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    moved, stream = [tensor.to(last) for tensor in case], torch.cuda.Stream(last)
    torch.cuda.synchronize(last)
    with torch.cuda.stream(stream), torch.cuda.device(gpu):
        results = everything(*moved)
    stream.synchronize()
    torch.testing.assert_close(results, expected, check_device=False)


def test_mmd2_replays_in_a_cuda_graph(gpu):
    x, y, _ = inputs(gpu, 300)

    def step():
        leaf = x.detach().requires_grad_()
        value = mmd2(leaf, y, kernel="laplacian")
        return value.detach(), *torch.autograd.grad(value, leaf)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    y.copy_(x + 1e-4 * y)  # near pairs, which the captured call did not have
    graph.replay()
    assert_same(captured, step())


def test_more_than_2_to_the_31_elements(gpu):
    if torch.cuda.mem_get_info(gpu)[0] < 60 << 30:
        pytest.skip("needs 60 GB of free GPU memory")
    narrow = torch.randn(33_000, 8, device=gpu)
    wide = torch.nn.functional.pad(narrow, (65_536 - 8, 0))
    labels = torch.arange(len(narrow), device=gpu) // 32_000
    assert_same(radius_count(wide, labels, 2.0), radius_count(narrow, labels, 2.0))
    results = []
    for x, y in (wide.split(32_000), narrow.split(32_000)):
        y = y.clone().requires_grad_()
        value = mmd2(x, y)
        results.append((value, torch.autograd.grad(value, y)[0][:, -8:]))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-7)
