"""Mixed calls from 64 clients, of which some misbehave. scripts/soak runs a long one."""

import os
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

from support.programs import program
from support.wire import Metrics, wait_until_idle

CALLS = int(os.environ.get("MXQ_SOAK_CALLS", "10000"))
WARM_UP_CALLS = CALLS // 10
# A shorter warm-up does not reach the working set, which would then count as growth.
LEAST_WARM_UP_CALLS = 50_000
MOST_GROWTH_MIB = 50
MOST_REFUSED_SHARE = 0.05
SECONDS_BETWEEN_FAULTS = 0.1

# Tight, so that calls queue, and some may be refused.
LIMITS = ["--staging-mib=64", "--resident-mib=32", "--max-streams=32", "--max-queued-calls=16"]


def load(server, calls: int, seed: int) -> Counter:
    """Counts the calls by (method, mishap, code). Ends with every gauge back at zero."""
    port = server.address.rpartition(":")[2]
    command = [program("tests/soak_load"), f"--port={port}", f"--calls={calls}", f"--seed={seed}"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(subprocess.run, command, capture_output=True, text=True)
        while not wait([running], SECONDS_BETWEEN_FAULTS).done:
            server.process.send_signal(signal.SIGUSR2)  # Its device fails the next job.
    result = running.result()
    assert server.process.poll() is None, server.log()
    assert result.returncode == 0, result.stderr
    wait_until_idle(server, "resident_bytes", "resident_tensors", "device_bytes")
    rows = map(str.split, result.stdout.splitlines())
    return Counter({tuple(ending): int(count) for *ending, count in rows})


def total(endings: Counter, *words: str) -> int:
    return sum(count for ending, count in endings.items() if set(words) <= set(ending))


def refused_by(server) -> float:
    return Metrics(server)("mxq_requests_total", code="RESOURCE_EXHAUSTED")


def print_table(endings: Counter, column: int) -> None:
    for word in sorted({ending[column] for ending in endings}):
        counts = {code: total(endings, word, code) for code in sorted({e[2] for e in endings})}
        print(f"{word:>18}", *(f"{code}={count}" for code, count in counts.items() if count))


def test_soak(start_server):
    idle = "--max-idle-seconds=2"  # As caller.h expects.
    server = start_server(*LIMITS, idle, name="tests/faulty_server")
    load(server, WARM_UP_CALLS, seed=0)
    warm_mib, start = server.resident_memory() >> 20, time.monotonic()
    refused_before = refused_by(server)
    endings = load(server, CALLS, seed=1)
    end_mib = server.resident_memory() >> 20
    print(f"\n{endings.total()} calls in {time.monotonic() - start:.0f} s")
    print(f"resident memory: {warm_mib} MiB after the warm-up, {end_mib} MiB at the end")
    print_table(endings, column=0)
    print_table(endings, column=1)
    metric = Metrics(server)
    queue_seconds = metric("mxq_stage_seconds_total", stage="queue")
    print(f"{queue_seconds:.0f} s were spent in the queue")
    print(f"the server used {metric('process_cpu_seconds_total'):.0f} s of CPU")

    methods = {
        each.labels["method"] for each in metric.samples if each.name == "mxq_requests_total"
    }
    assert {method for method in methods if not total(endings, method, "OK")} == set()
    assert total(endings, "OK") > CALLS / 2
    # caller.cc has checked that each refusal names a limit. A client that gave up misses its own.
    refused = refused_by(server) - refused_before
    assert total(endings, "RESOURCE_EXHAUSTED") <= refused < MOST_REFUSED_SHARE * endings.total()
    assert total(endings, "cancellation", "CANCELLED")
    assert total(endings, "deadline", "DEADLINE_EXCEEDED")
    assert total(endings, "stalled-reader", "OK")
    assert total(endings, "stalled-writer", "OK")
    assert queue_seconds > 0
    assert total(endings, "INVALID_ARGUMENT")
    assert total(endings, "UNAVAILABLE")
    moved = [each for each in metric.samples if each.name == "mxq_input_bytes_total"]
    unused = {
        (each.labels["operation"], each.labels.get("format")) for each in moved if not each.value
    }
    # A read has no input, and those two are not offered.
    assert unused == {("read", None), ("matmul", "fp8-channel"), ("matmul", "fp8-block")}
    assert WARM_UP_CALLS < LEAST_WARM_UP_CALLS or end_mib - warm_mib < MOST_GROWTH_MIB
    assert server.stop() == 0
