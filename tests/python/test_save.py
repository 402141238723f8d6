"""`save`, beside `mxq compress` and `mxq decompress`."""

import collections
import contextlib
import gc
import json
import math
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import mxq
from support import reference, tensors
from support.programs import REPOSITORY
from support.server import wait_until
from support.tensors import BF16, E4M3, assert_identical, gaussian

LARGE = (256, 256)  # The least that is lossy.

both_ways = pytest.mark.parametrize("zstd", [False, True], ids=["plain", "zstd"])


def files_beside(path):
    return sorted(file.name for file in path.parent.iterdir())


@pytest.fixture(scope="module")
def every_kind():
    late_nan, v = gaussian(3 << 20), gaussian(*LARGE, dtype=np.float32) ** 2
    late_nan[-1] = np.nan
    v[:, ::2] /= 1e6
    late_negative = np.tile(v, (17, 1))
    late_negative[-1, -1] = -1
    names = json.loads((REPOSITORY / "tests" / "fixtures" / "exact-names.json").read_text())
    return {name: gaussian(*LARGE) for name in names["exact"] + names["lossy"]} | {
        "matrix": gaussian(2100, 1024),
        "late NaN": late_nan,
        "conv 名": gaussian(301, 33, 3, 3, dtype=np.float16),
        "flushed": v,
        "flushed, with -0": np.where(np.arange(256) == 3, np.float32(-0.0), v),
        "flushed, with a late negative": late_negative,
        "positive": abs(gaussian(*LARGE)) + BF16.type(1),
        "data/matrix": gaussian((1 << 20) + 7, dtype=np.float32),
        "kept": gaussian(*LARGE),
        "small": gaussian(65535),
        "steps": np.arange(600_001),
        "mask": gaussian(*LARGE) > 0,
        "fp8": gaussian(*LARGE).astype(E4M3),
        "scalar": np.array(0.1, np.float32),
        "": np.zeros((0, 3), BF16),
    }


@both_ways
def test_both_make_the_same_choices_and_read_each_other(client, embedded, every_kind, path, zstd):
    source, theirs = tensors.save(path.with_name("in"), every_kind), path.with_name("theirs")
    result = embedded.json("compress", source, theirs, "--keep=^kep", *["--zstd"] * zstd)
    report = client.save(every_kind, path, keep="^kep", zstd=zstd)

    lossy = {name: t for name, t in result["tensors"].items() if t["action"] == "lossy"}
    errors = {name: t["rowwise"]["relative_rms_error"] for name, t in lossy.items()}
    assert report.lossy == pytest.approx(errors, rel=1e-4)
    assert {"late NaN", "flushed", "flushed, with -0", "kept", "v"} < report.exact.keys()
    assert report.exact.keys() == every_kind.keys() - lossy.keys()
    assert report.input_bytes == result["input_bytes"]
    assert report.output_bytes == pytest.approx(result["output_bytes"], rel=0.02 * zstd)

    want = every_kind | {
        name: reference.round_trip(every_kind[name].ravel()).reshape(every_kind[name].shape)
        for name in lossy
    }
    embedded.run("decompress", path, path.with_name("back"))
    assert_identical(tensors.load(path.with_name("back")), want)
    assert_identical(mxq.load(theirs, framework="numpy"), want)
    assert_identical(mxq.load(path), want)
    assert sum(part.nbytes for part in tensors.load(path).values()) == report.output_bytes


def test_a_nested_state_comes_back_as_it_was(client, embedded, path):
    state = {
        "z": [None, True, 1, 1.0, -0.0, "1", "\ud800\n名", 10**40, math.inf, math.nan, 5e-324],
        0: {(1, ("a", None)): (), 2.5: [], False: {}},
        "numpy": [np.float64(0.1), np.int8(-3), np.bool_(True), np.arange(3), np.array(4)],
        "tensor": {"tensor": "not one"},
        "classes": [collections.OrderedDict(b=1, a=2), collections.Counter([3, 3, 5])],
    }
    client.save(state, path)
    assert repr(mxq.load(path)) == repr(state)

    embedded.run("decompress", path, path.with_name("plain"))
    embedded.run("compress", path.with_name("plain"), path)
    assert repr(mxq.load(path)) == repr(state)


def test_subclasses_come_back_as_their_base(client, path):
    pair = collections.namedtuple("pair", "a b")
    client.save(collections.defaultdict(list, {np.int64(1): pair(signal.SIGINT, 3)}), path)
    assert repr(mxq.load(path)) == "{1: (2, 3)}"


@pytest.mark.parametrize("state", [None, {}, np.arange(3)], ids=repr)
def test_any_value_is_a_state(client, path, state):
    client.save(state, path)
    assert repr(mxq.load(path)) == repr(state)


def test_tensors_whose_names_would_collide(client, embedded, path):
    v = [gaussian(*LARGE, seed=seed) for seed in range(4)]
    state = {"a.v": v[0], "a": {"v": v[1]}, "\udc80": {1: v[2][0], "1": v[3][0]}}
    client.save(state | {"__metadata__": v[0][0]}, path)
    back = mxq.load(path)
    assert np.array_equal(back["a.v"], v[0])
    assert np.array_equal(back["a"]["v"], v[1]), "both are named like a second moment"
    assert np.array_equal(back["\udc80"]["1"], v[3][0])
    embedded.run("decompress", path, path.with_name("plain"))
    assert len(tensors.load(path.with_name("plain"))) == 5


def test_views_and_big_endian_arrays(client, path):
    state = {
        "wide": np.arange(2 << 20, dtype=">i4").reshape(1 << 10, -1).T,
        "complex": np.array([1 + 2j], ">c8"),
    }
    client.save(state, path, zstd=True)
    assert all(np.array_equal(got, state[name]) for name, got in mxq.load(path).items())


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"a": [1, {2}]}, r"state\['a'\]\[1\] is a set\. Without pickle"),
        ({"a": {frozenset(): 1}}, r"state\['a'\] has a frozenset as a key"),
        ({"a": np.array([None])}, r"state\['a'\] has the dtype object"),
        (cycle(), "holds itself"),
        ({"a": 10**5000}, r"state\['a'\]: .* digits"),
    ],
    ids=["set", "key", "objects", "cycle", "digits"],
)
def test_what_cannot_be_saved_is_named(client, path, state, cause):
    with pytest.raises(mxq.Error, match=cause):
        client.save(state, path, background=True)
    assert files_beside(path) == []


def test_patterns_to_keep(client, path):
    state = {"a": gaussian(*LARGE), "b": gaussian(*LARGE)}
    with pytest.warns(UserWarning, match="'typo' matches no tensor") as caught:
        assert list(client.save(state, path, keep=["a", "typo"]).lossy) == ["b"]
    assert caught[0].filename == __file__
    assert list(client.save(state, path, keep=None).lossy) == ["a", "b"]
    for wrong in "(", True, [None], [b"a"]:
        with pytest.raises(mxq.InvalidArgumentError, match="keep has the invalid pattern"):
            client.save(state, path, keep=wrong)


def test_only_an_empty_or_a_compressed_file_is_replaced(client, path):
    path.touch()
    client.save(1, path)
    client.save(2, path)
    assert mxq.load(path) == 2

    plain = tensors.save(path.with_name("plain"), {"x": gaussian(4)})
    (text := path.with_name("text")).write_text("notes")
    (link := path.with_name("link")).symlink_to(path)
    for taken in plain, text, link, path.parent:
        with pytest.raises(FileExistsError):
            client.save(3, taken)
    with pytest.raises(FileNotFoundError):
        client.save(3, path.parent / "absent" / "file", background=True)
    assert (text.read_text(), mxq.load(path), list(tensors.load(plain))) == ("notes", 2, ["x"])


def test_a_save_that_fails_leaves_the_last_one(start_server, path):
    server = start_server()
    with mxq.Client(server.address, retry_seconds=0) as client:
        client.save("earlier", path)
        server.kill()
        with pytest.raises(mxq.UnavailableError):
            client.save({"small": np.arange(9), "large": gaussian(*LARGE)}, path)
    assert (mxq.load(path), files_beside(path)) == ("earlier", [path.name])


def test_a_disk_that_fills_up(python, server, path):
    script = """if True:
        import resource, sys, mxq, numpy as np
        with mxq.Client() as client:
            client.save("earlier", sys.argv[1])
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            try:
                client.save(np.ones(1 << 24, np.float32), sys.argv[1])
            except OSError as error:
                print(error.strerror)
    """
    assert python("-c", script, path, env={"MXQ_SERVER": server.address}) == "File too large\n"
    assert (mxq.load(path), files_beside(path)) == ("earlier", [path.name])


@pytest.fixture
def frozen(start_server, freeze):
    """A client whose server stands still until `frozen.thaw()`."""
    server = start_server()
    with mxq.Client(server.address) as client, contextlib.ExitStack() as ice:
        ice.enter_context(freeze(server))
        client.thaw = ice.close
        yield client


def test_a_background_save_is_of_a_snapshot(frozen, path):
    x = gaussian(40 << 20)
    state, last = {"x": x, "log": [1]}, reference.round_trip(x[-64:])
    saving = frozen.save(state, path, background=True)
    x[:], state["log"][0] = 0, 2
    assert not saving.done()
    assert not path.exists()
    frozen.thaw()
    back = mxq.load(saving.result().path)
    assert np.array_equal(back["x"][-64:], last)
    assert back["log"] == [1]


def test_saves_take_turns(frozen, path):
    frozen.save({"x": gaussian(*LARGE)}, path, background=True)
    with pytest.raises(mxq.DeadlineExceededError):
        frozen.save("later", path, timeout_seconds=0.3)
    frozen.thaw()
    frozen.save("later", path, background=True)
    frozen.close()
    assert mxq.load(path) == "later"


def test_a_file_that_appears_meanwhile_is_not_replaced(frozen, path):
    saving = frozen.save(gaussian(*LARGE), path, background=True)
    path.write_text("notes")
    frozen.thaw()
    assert isinstance(saving.exception(), FileExistsError)
    assert (path.read_text(), files_beside(path)) == ("notes", [path.name])


def test_a_failure_that_nobody_asked_about_is_raised_on_closing(frozen, path, caplog):
    frozen.save(gaussian(*LARGE), path, background=True, timeout_seconds=0.5)
    frozen.save("a later success hides nothing", path)
    with pytest.raises(mxq.DeadlineExceededError):
        frozen.close()
    assert "a save in the background failed" in caplog.text


@pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="this Python starts no threads as it exits"
)
def test_a_script_that_ends_without_closing_finishes_its_save(python, server, path):
    script = """if True:
        import sys, mxq, numpy as np
        mxq.Client().save(np.ones(1 << 25, np.float32), sys.argv[1], zstd=True, background=True)
    """
    python("-c", script, path, env={"MXQ_SERVER": server.address})
    assert (mxq.load(path) == 1).sum() == 1 << 25


def test_children_that_fork_during_a_save_leave_it_alone(python, start_server, path):
    script = """if True:
        import glob, multiprocessing, os, signal, sys, time, mxq, numpy as np
        server = int(sys.argv[1])
        with mxq.Client() as client:
            os.kill(server, signal.SIGSTOP)
            try:
                saving = client.save(np.ones(1 << 16, np.float32), sys.argv[2], background=True)
                while not glob.glob(".mxq-partial-*/*") and not saving.done():
                    time.sleep(0.01)
                worker = multiprocessing.get_context("fork").Process()  # As a DataLoader's.
                worker.start()
                worker.join()
            except BaseException:
                os.kill(server, signal.SIGCONT)
                raise
            if os.fork() == 0:
                sys.exit()  # Unlike a worker, this runs the exit handlers.
            os.wait()
            os.kill(server, signal.SIGCONT)
            print(worker.exitcode, mxq.load(saving.result().path).sum())
    """
    server = start_server()
    env = {"MXQ_SERVER": server.address, "GRPC_ENABLE_FORK_SUPPORT": "0"}
    printed = python("-c", script, str(server.process.pid), path, env=env, cwd=path.parent)
    assert (printed, files_beside(path)) == ("0 65536.0\n", [path.name])


def test_saves_that_failed_hold_no_snapshot(start_server, path):
    server, x = start_server(), np.ones(16 << 20, np.float32)
    with mxq.Client(server.address, retry_seconds=0) as client:
        server.kill()
        gc.disable()  # It may not come by for many saves.
        tracemalloc.start()
        try:
            failures = [client.save(x, path, background=True) for _ in range(3)]
            assert all(isinstance(each.exception(), mxq.UnavailableError) for each in failures)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert held < x.nbytes


def test_a_signal_handler_saves_in_the_middle_of_a_save(frozen, path):
    def on_preemption(*_):
        frozen.thaw()
        frozen.save("last", path.with_name("last"), timeout_seconds=5)

    def signal_once_begun():
        wait_until(lambda: files_beside(path))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, on_preemption)
    sender = threading.Thread(target=signal_once_begun)
    sender.start()
    try:
        frozen.save(gaussian(*LARGE), path)
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, previous)
    assert (mxq.load(path.with_name("last")), mxq.load(path).shape) == ("last", LARGE)
