"""`mxq matmul`."""

import re

import numpy as np
import pytest

from support import reference, tensors
from support.multiplication import CASES, RAGGED, Operand, assert_product, colwise
from support.programs import Mxq
from support.wire import Metrics

A, B = CASES["the smallest"]


@pytest.fixture
def files(tmp_path):
    """files(a, b) gives the paths of both, quantized with any further flags."""
    quantizer = Mxq("--device=cpu")
    return lambda a, b, *flags: (
        a.save(quantizer, tmp_path / "a", *flags),
        b.save(quantizer, tmp_path / "b", *flags),
    )


@pytest.fixture
def refuse(embedded, out):
    """refuse(a, b, *flags) gives the message of a call that fails and writes nothing."""

    def run(a, b, *flags, mxq=embedded, **options):
        message = mxq.error("matmul", a, b, out, *flags, **options)
        assert list(out.parent.iterdir()) == []
        return message

    return run


def product_in(path) -> np.ndarray:
    ((name, product),) = tensors.load(path).items()
    assert name == "product"
    return product


@pytest.mark.parametrize("case", CASES)
def test_the_product(embedded, remote, files, out, case):
    a, b = CASES[case]
    paths = files(a, b)
    for mxq in (embedded, remote):
        mxq.run("matmul", *paths, out)
        assert product_in(out).dtype == np.float32
        assert_product(product_in(out), a, b)
        out.unlink()


def test_the_result_and_bf16(mxq, files, out):
    paths = files(A, B)
    result = mxq.json("matmul", *paths, out, "--dtype=bf16")
    assert product_in(out).dtype == tensors.BF16
    assert_product(product_in(out), A, B)
    sizes = {"input_bytes": 33 * 33, "output_bytes": 17 * 16 * 2}
    assert result.items() >= (sizes | {"output": str(out)}).items()
    about = {"action": "multiplied", "reason": "rowwise", "dtype": "BF16", "shape": [17, 16]}
    assert result["tensors"] == {"product": sizes | about}
    text = mxq.run("matmul", *paths, out, "--force").stdout
    assert 'multiplied   1 tensor (rowwise): "product"' in text
    assert re.search(r"\nsize +1.1 KiB -> 1.1 KiB\ntime +[\d.]+ s\n$", text)


def test_the_direction(embedded, files, out, tmp_path):
    a, b = Operand((40, 64)), Operand((40, 64), element="e5m2")
    turned = colwise(a.shape), colwise(b.shape, element="e5m2")
    paths = files(a, b, "--direction=both")
    embedded.run("matmul", *paths, out)
    assert_product(product_in(out), a, b)
    embedded.run("matmul", *paths, out, "--direction=colwise", "--force")
    assert_product(product_in(out), *turned)
    embedded.run("matmul", paths[0], turned[1].save(embedded, tmp_path / "colwise"), out, "--force")
    assert_product(product_in(out), *turned)


def test_a_file_without_metadata_times_itself(embedded, save, out):
    data, scales = reference.quantize(A.values)
    parts = {"x.rowwise_data": data, "x.rowwise_scales": scales.view(tensors.E8M0)}
    path = save(parts | {"step": np.arange(3)})
    embedded.run("matmul", path, path, out)
    assert_product(product_in(out), A, A)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Operand((2101, 4100), (2100, 1), layout="swizzled"), Operand((1000, 4100), (500, 500))),
        (colwise((218, 900), RAGGED), colwise((218, 1000), RAGGED, "e5m2", "gfx950")),
    ],
    ids=["rowwise", "colwise"],
)
def test_what_is_too_large_for_a_message_or_for_the_store(start_server, files, out, a, b):
    paths = files(a, b)
    for store_mib, cut in [(256, False), (9, True)]:
        server = start_server(f"--resident-mib={store_mib}")
        Mxq("--server", server.address).run("matmul", *paths, out, "--force")
        assert_product(product_in(out), a, b)
        metric = Metrics(server)
        assert (metric("mxq_requests_total", method="Matmul") > 1) == cut
        assert cut or metric("mxq_requests_total", method="ReadTensor") == 1
        assert metric("mxq_resident_tensors") == 0


def test_a_store_that_is_too_small_says_what_would_do(start_server, files, refuse, out):
    a, b = colwise((8, 1500)), colwise((8, 1000))
    paths = files(a, b)
    message = refuse(*paths, mxq=Mxq("--server", start_server("--resident-mib=5").address))
    assert "only 5242880; start the server with --resident-mib 6 or more" in message
    Mxq("--server", start_server("--resident-mib=6").address).run("matmul", *paths, out)
    assert_product(product_in(out), a, b)


@pytest.mark.parametrize(
    ("a", "b", "hint"),
    [
        (A, Operand((16, 64)), "not 32 and 64\n"),
        (Operand((17, 32), (9, 8)), Operand((2, 16, 32)), '/b" with --groups leading'),
        (Operand((17, 32), (9, 8)), B, '/b" with --groups, giving 2 equal counts'),
        (A, Operand((16, 32), (8, 8)), '/a" with --groups, giving the rows for each expert'),
        (Operand((17, 32), (9, 8)), Operand((16, 32), (9, 7)), "group 0 has 9\n"),
        (colwise((17, 16), (9, 8)), colwise((17, 32)), "quantize both with the same --groups"),
        (colwise((17, 16)), colwise((18, 32)), "not 17 and 18\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_operands_that_do_not_fit(files, refuse, a, b, hint):
    message = refuse(*files(a, b))
    assert f"cannot multiply a {list(a.shape)} by b {list(b.shape)}" in message
    assert hint in message


def test_operands_that_fit_the_other_way(files, refuse):
    paths = files(A, Operand((17, 64)), "--direction=both")
    assert "they fit with --direction colwise" in refuse(*paths)


def test_a_missing_direction(files, refuse):
    a, b = files(A, colwise(A.shape))
    assert f'"{a}" has only rowwise parts and "{b}" only colwise ones' in refuse(a, b)
    assert f'"{b}" has only colwise parts' in refuse(a, b, "--direction=rowwise")
    assert "quantize it with --direction colwise or both" in refuse(a, a, "--direction=colwise")


def test_a_file_without_exactly_one_quantized_tensor(embedded, files, refuse, save, tmp_path):
    a, b = files(A, B)
    plain = save({"x": A.values, "y": B.values})
    assert f'"{plain}", which has no mxq metadata: no tensor is named' in refuse(plain, b)
    embedded.run("quantize", plain, b, "--force")
    assert f'"{b}": it holds 2 quantized tensors ("x", "y")' in refuse(a, b)
    embedded.run("quantize", save({"step": np.arange(3)}), b, "--force")
    assert f'"{b}": it holds no quantized tensor' in refuse(a, b)
    b.write_bytes(a.read_bytes()[:-1])
    assert f'"{b}": the file is truncated' in refuse(a, b)
    assert "No such file" in refuse(tmp_path / "absent", a)


def test_small_files_that_ask_for_an_enormous_product(files, refuse):
    empty = Operand((1 << 24, 0))
    assert "cannot" in refuse(*files(empty, empty))


def test_the_output_is_an_input(embedded, files):
    paths = files(A, B)
    for output in paths:
        before = output.read_bytes()
        assert "the same file as the input" in embedded.error("matmul", *paths, output)
        assert output.read_bytes() == before


def test_a_wrong_call(embedded, refuse):
    assert "expected f32|bf16" in refuse("a", "b", "--dtype=f16", status=2)
    assert "expected rowwise|colwise" in refuse("a", "b", "--direction=both", status=2)
    assert "OUT is required" in embedded.error("matmul", "a", "b", status=2)
