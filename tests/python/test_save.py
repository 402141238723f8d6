"""`save`, beside `mxq compress` and `mxq decompress`."""

import collections
import contextlib
import gc
import math
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import safetensors

import mxq
from support import compressed, fragile, reference, tensors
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
    by_name = {name: gaussian(*LARGE) for name in fragile.NAMES["exact"] + fragile.NAMES["lossy"]}
    by_values = {name: values for name, (values, _) in fragile.by_values().items()}
    return (
        by_name
        | by_values
        | fragile.look_alikes()
        | {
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
    )


@both_ways
def test_both_make_the_same_choices_and_read_each_other(engine, embedded, every_kind, path, zstd):
    source, theirs = tensors.save(path.with_name("in"), every_kind), path.with_name("theirs")
    flags = ["--lossy=.", "--keep=^kep", "--zstd" if zstd else "--no-zstd"]
    result = embedded.json("compress", source, theirs, *flags)
    report = engine.save(every_kind, path, lossy=".", keep="^kep", zstd=zstd)

    lossy = {name: t for name, t in result["tensors"].items() if t["action"] == "lossy"}
    errors = {name: t["rowwise"]["relative_rms_error"] for name, t in lossy.items()}
    assert report.lossy == pytest.approx(errors, rel=1e-4)
    assert {"late NaN", "flushed", "flushed, with -0", "kept", "v"} < report.exact.keys()
    assert report.exact.keys() == every_kind.keys() - lossy.keys()
    for name in fragile.by_values():
        assert report.exact[name] == result["tensors"][name]["reason"]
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
    assert len(compressed.File.read(path).body) == report.output_bytes


def test_nothing_is_lost_by_default(engine, every_kind, path):
    report = engine.save(every_kind, path)
    assert_identical(mxq.load(path), every_kind)
    assert_identical(compressed.File.read(path).arrays(), every_kind)
    assert report.lossy == {}
    assert report.output_bytes < 0.75 * report.input_bytes
    with pytest.raises(safetensors.SafetensorError):
        tensors.load(path)


def test_a_nested_state_comes_back_as_it_was(engine, embedded, path):
    state = {
        "z": [None, True, 1, 1.0, -0.0, "1", "\ud800\n名", 10**40, math.inf, math.nan, 5e-324],
        0: {(1, ("a", None)): (), 2.5: [], False: {}},
        "numpy": [np.float64(0.1), np.int8(-3), np.bool_(True), np.arange(3), np.array(4)],
        "tensor": {"tensor": "not one"},
        "classes": [collections.OrderedDict(b=1, a=2), collections.Counter([3, 3, 5])],
    }
    engine.save(state, path)
    assert repr(mxq.load(path)) == repr(state)

    embedded.run("decompress", path, path.with_name("plain"))
    embedded.run("compress", path.with_name("plain"), path, "--force")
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
    client.save(state | {"__metadata__": v[0][0]}, path, lossy=".")
    back = mxq.load(path)
    assert np.array_equal(back["a.v"], v[0])
    assert np.array_equal(back["a"]["v"], v[1]), "both are named like a second moment"
    assert np.array_equal(back["\udc80"]["1"], v[3][0])
    embedded.run("decompress", path, path.with_name("plain"))
    assert len(tensors.load(path.with_name("plain"))) == 5


def test_views_and_big_endian_arrays(engine, path):
    state = {
        "wide": np.arange(2 << 20, dtype=">i4").reshape(1 << 10, -1).T,
        "complex": np.array([1 + 2j], ">c8"),
    }
    engine.save(state, path)
    back = mxq.load(path)
    assert all(np.array_equal(back[name], want) for name, want in state.items())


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


def test_only_the_tensors_that_are_named_and_not_kept_are_rounded(client, path):
    state = {"m": {"a": gaussian(*LARGE), "b": gaussian(*LARGE)}, "c": gaussian(*LARGE)}
    assert list(client.save(state, path, lossy=r"^m\.", keep=["a"]).lossy) == ["m.b"]


@pytest.mark.parametrize("option", ["lossy", "keep"])
def test_a_wrong_pattern_is_an_error(client, path, option):
    with pytest.raises(mxq.InvalidArgumentError, match=f"{option}'s pattern 'typo' matches no"):
        client.save({"a": gaussian(8)}, path, background=True, **{option: ["a", "typo"]})
    for wrong in "(", True, [None], [b"a"]:
        with pytest.raises(mxq.InvalidArgumentError, match=f"{option} has the invalid pattern"):
            client.save({"a": gaussian(8)}, path, **{option: wrong})
    with pytest.raises(mxq.InvalidArgumentError, match="empty pattern"):
        client.save({"a": gaussian(8)}, path, **{option: ""})
    assert files_beside(path) == []


def test_a_file_is_replaced_only_if_that_is_asked(engine, path):
    path.touch(0o600)  # As tempfile leaves it.
    engine.save(1, path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        engine.save(2, path)
    assert mxq.load(path) == 1
    engine.save(2, path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600

    (link := path.with_name("link")).symlink_to(path)
    for taken in link, path.parent:
        with pytest.raises(FileExistsError):
            engine.save(3, taken, overwrite=True)
    with pytest.raises(FileNotFoundError):
        engine.save(3, path.parent / "absent" / "file", background=True)
    assert mxq.load(path) == 2


def test_of_two_saves_that_are_queued_for_one_name_the_second_fails(frozen, path):
    frozen.save({"first": gaussian(*LARGE)}, path, lossy=".", background=True)
    threading.Timer(0.1, frozen.thaw).start()
    with pytest.raises(FileExistsError):
        frozen.save("second", path)
    assert list(mxq.load(path)) == ["first"]


def test_what_a_killed_save_left_goes_with_the_next(python, path):
    script = """if True:
        import os, sys, mxq, numpy as np
        mxq._source.Source.read = lambda *_: os._exit(9)
        mxq.save(np.ones((8, 8)).T, sys.argv[1])
    """
    python("-c", script, path, status=9)
    assert len(files_beside(path)) == 1
    mxq.save("next", path)
    assert files_beside(path) == [path.name]


def test_a_save_that_fails_leaves_the_last_one(start_server, path):
    server = start_server()
    with mxq.Client(server.address, retry_seconds=0) as client:
        client.save("earlier", path)
        server.kill()
        with pytest.raises(mxq.UnavailableError):
            client.save(
                {"small": np.arange(9), "large": gaussian(*LARGE)}, path, lossy=".", overwrite=True
            )
    assert (mxq.load(path), files_beside(path)) == ("earlier", [path.name])


def test_a_disk_that_fills_up(python, server, path):
    script = """if True:
        import errno, resource, sys, mxq, numpy as np
        with mxq.Client() as client:
            client.save("earlier", sys.argv[1])
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            try:
                client.save(np.ones(1 << 24, np.float32), sys.argv[1], zstd=False, overwrite=True)
            except OSError as error:
                print(errno.errorcode[error.errno])
    """
    assert python("-c", script, path, env={"MXQ_SERVER": server.address}) == "EFBIG\n"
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
    saving = frozen.save(state, path, lossy="x", background=True)
    x[:], state["log"][0] = 0, 2
    assert not saving.done()
    assert not path.exists()
    frozen.thaw()
    back = mxq.load(saving.result().path)
    assert np.array_equal(back["x"][-64:], last)
    assert back["log"] == [1]


def test_saves_take_turns(frozen, path):
    frozen.save({"x": gaussian(*LARGE)}, path, lossy="x", background=True)
    with pytest.raises(mxq.DeadlineExceededError):
        frozen.save("later", path, overwrite=True, timeout_seconds=0.3)
    frozen.thaw()
    frozen.save("later", path, overwrite=True, background=True)
    frozen.close()
    assert mxq.load(path) == "later"


def test_a_file_that_appears_meanwhile_is_not_replaced(frozen, path):
    saving = frozen.save(gaussian(*LARGE), path, lossy=".*", background=True)
    path.write_text("notes")
    frozen.thaw()
    assert isinstance(saving.exception(), FileExistsError)
    assert (path.read_text(), files_beside(path)) == ("notes", [path.name])


def test_a_failure_that_nobody_asked_about_is_raised_on_closing(frozen, path, caplog):
    frozen.save(gaussian(*LARGE), path, lossy=".*", background=True, timeout_seconds=0.5)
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
        mxq.Client().save(np.ones(1 << 25, np.float32), sys.argv[1], background=True)
    """
    python("-c", script, path, env={"MXQ_SERVER": server.address})
    assert (mxq.load(path) == 1).sum() == 1 << 25


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("fail()", 1),
        ("fail(); sys.exit(0)", 1),
        ("fail().exception()", 0),
        ("atexit.register(fail)", 1),
        ("in_a_worker('fork')", 1),
        ("in_a_worker('spawn')", 1),
    ],
)
def test_a_failure_that_nobody_asks_about_fails_the_process(python, server, path, ending, status):
    script = path.with_name("train.py")
    script.write_text(f"""if True:
        import atexit, multiprocessing, resource, sys, mxq, numpy as np

        def fail():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 10, 1 << 10))
            return mxq.Client().save(np.arange(1 << 20), sys.argv[1], zstd=False, background=True)

        def in_a_worker(method):
            worker = multiprocessing.get_context(method).Process(target=fail)
            worker.start()
            worker.join()
            sys.exit(worker.exitcode)

        if __name__ == "__main__":
            atexit.register(print, "the program's own handler")
            {ending}
    """)
    printed = python(script, path, env={"MXQ_SERVER": server.address}, status=status)
    assert printed.startswith("the program's own handler")


def test_children_that_fork_during_a_save_leave_it_alone(python, start_server, path):
    script = """if True:
        import glob, multiprocessing, os, signal, sys, time, mxq, numpy as np
        server = int(sys.argv[1])
        with mxq.Client() as client:
            os.kill(server, signal.SIGSTOP)
            try:
                x = np.ones(1 << 16, np.float32)
                saving = client.save(x, sys.argv[2], lossy=".*", background=True)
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
            failures = [client.save(x, path, lossy=".*", background=True) for _ in range(3)]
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
        frozen.save(gaussian(*LARGE), path, lossy=".*")
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, previous)
    assert (mxq.load(path.with_name("last")), mxq.load(path).shape) == ("last", LARGE)
