"""The private names of torch that cgl_ext/_torch.py relies on still mean what it assumes."""

import re
from pathlib import Path

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from cgl_ext import _C, _torch


def seen(ask, context):
    """What `ask(x)` returns inside a function that `context(function, x)` runs."""
    answers = []

    def function(x):
        answers.append(ask(x))
        return x.sum()

    context(function, torch.ones(2))
    return answers[0]


def test_no_other_module_uses_a_private_name():
    private = re.compile(
        r"\btorch(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[A-Za-z]"
        r"|\._(base|version|nnz|values\(|indices\()(?!\w)"
    )
    home = Path(_torch.__file__)
    assert private.search(home.read_text())
    assert [path for path in home.parent.rglob("*.py") if private.search(path.read_text())] == [
        home
    ]


def test_are_functorch_transforms_active():
    assert not _torch.transformed()
    assert seen(lambda _: _torch.transformed(), lambda f, x: func.vmap(f)(x))


def test_current_level():
    with forward_ad.dual_level():
        assert _torch.transformed()
    assert not _torch.transformed()


def test_has_storage():
    assert _torch.direct(torch.ones(2)) and _torch.direct(torch.nn.Parameter(torch.ones(2)))
    assert not seen(_torch.direct, lambda f, x: func.vmap(f)(x))


def test_len_torch_dispatch_stack():
    assert not seen(_torch.direct, lambda f, x: make_fx(f)(x))


def test_is_tracing():
    if not hasattr(torch.jit, "trace"):
        assert _torch._is_tracing() is False
        return
    with pytest.warns((DeprecationWarning, FutureWarning)):
        assert not seen(_torch.direct, lambda f, x: torch.jit.trace(f, x, check_trace=False))


def test_disable_functorch():
    def make(_):
        return _torch.direct(torch.ones(2) + 1)

    assert not seen(make, lambda f, x: func.grad(f)(x))
    assert seen(_torch.eager(make), lambda f, x: func.grad(f)(x))


def test_is_gradtrackingtensor_and_get_unwrapped():
    real = seen(_torch.unwrapped, lambda f, x: func.jacrev(func.grad(f))(x))
    assert real.numpy().tolist() == [1, 1]


def test_version():
    x = torch.ones(4)
    before = _torch.version(x)
    assert _torch.version(x) == before < _torch.version(x.add_(1))


def test_dlpack_describes_offsets_and_refuses_what_no_kernel_takes():
    start, columns = torch.tensor([9, 1]), torch.arange(10, dtype=torch.int32)
    length, out = torch.tensor([2]).int(), torch.zeros(2).int()
    _C.copy_rows(start[1:], length, columns[3:], None, torch.tensor([0]), out)
    assert out.tolist() == [4, 5]
    with pytest.raises(TypeError, match=r"torch\.int16"):
        _C.hub_length(columns.short(), 1)
    with pytest.raises(ValueError, match="sparse_coo"):
        _C.hub_length(columns.to_sparse(), 1)
