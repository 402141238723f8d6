"""The package offers what surface.txt promises, and nothing else."""

import inspect
import pkgutil
import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import mxq

# Callers only receive the other classes, whose constructors may therefore change.
MADE_BY_CALLERS = mxq.AsyncClient, mxq.Checkpoints, mxq.Client, mxq.Error, mxq.QuantizedTensor
MADE_BY_CALLERS += mxq.DeviceGroups, mxq.dcp.Reader, mxq.dcp.Writer


def public(names):
    return [name for name in names if not name.startswith("_")]


def function_lines(name, function):
    """Each optional keyword has its own line, so that adding one changes no other."""
    head = []
    for each in inspect.signature(function).parameters.values():
        bare = each.replace(annotation=each.empty)
        if each.kind == each.KEYWORD_ONLY and each.default is not each.empty:
            yield f"{name}(..., {bare})"
        elif each.name != "self":
            head.append(bare)
    yield f"{name}{inspect.Signature(head)}"


def class_lines(name, kind):
    bases = ", ".join(public(base.__name__ for base in kind.__bases__))
    yield f"class {name}({bases})"
    for statement, method in ("with", "__enter__"), ("async with", "__aenter__"):
        if hasattr(kind, method):
            yield f"{statement} {name}"
    if kind in MADE_BY_CALLERS:
        yield from function_lines(name, kind.__init__)
    inherited = {
        name for base in kind.__bases__ for name in getattr(base, "__abstractmethods__", ())
    }
    for member in set(public(vars(kind) | inspect.get_annotations(kind))) - inherited:
        if inspect.isfunction(method := getattr(kind, member, None)):
            yield from function_lines(f"{name}.{member}", method)
        else:
            yield f"{name}.{member}"


def module_lines(prefix, namespace):
    for name in namespace["__all__"]:
        describe = class_lines if inspect.isclass(namespace[name]) else function_lines
        yield from describe(prefix + name, namespace[name])


@pytest.fixture
def offered(monkeypatch):
    for name in "ray", "ray.exceptions":
        monkeypatch.setitem(sys.modules, name, Mock())
    modules = public(module.name for module in pkgutil.iter_modules(mxq.__path__))
    return {
        *(f"import mxq.{name}" for name in modules),
        *module_lines("", vars(mxq)),
        *module_lines("dcp.", vars(mxq.dcp)),
        *module_lines("ray.", runpy.run_module("mxq.ray")),
    }


@pytest.fixture
def promised():
    text = Path(__file__).with_name("surface.txt").read_text()
    lines = {line for line in text.splitlines() if line and not line.startswith("#")}
    return lines | {f"Async{line}" for line in lines if line.startswith(("Client(", "Client."))}


def test_nothing_promised_is_gone_or_changed(offered, promised):
    assert sorted(promised - offered) == []


def test_all_that_is_offered_is_listed(offered, promised):
    assert sorted(offered - promised) == []


def test_the_stub_of_the_native_module_is_current(python, tmp_path):
    python("-m", "nanobind.stubgen", "--module=mxq._native", f"--output-file={tmp_path / 'made'}")
    stub = Path(mxq.__file__).with_name("_native.pyi")
    assert (tmp_path / "made").read_text() == stub.read_text(), (
        f"copy {tmp_path / 'made'} to {stub}"
    )


def test_nothing_is_public_without_being_declared():
    assert set(public(vars(mxq))) - {"dcp", "ray", "v1"} == set(mxq.__all__)
    for made in mxq.Client("unix:a"), mxq.AsyncClient("unix:a"), mxq.Error(""):
        assert set(public(vars(made))) <= inspect.get_annotations(type(made)).keys()
