"""Runs each case in a fork, so that its memory, its patches and its crashes end with it."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

Result = dict[str, Any]

_MOST_SECONDS = 300


def brief(error: BaseException) -> str:
    return " ".join("".join(traceback.format_exception_only(error)).split())[:240]


def run_each(
    work: Callable[[str], Result], cases: Iterable[str], jobs: int
) -> Iterator[tuple[str, Result]]:
    """Gives results as they come. That of a case which raises or dies is {"problem": ...}."""
    context = multiprocessing.get_context("fork")
    waiting = list(cases)
    running: dict[Any, tuple[str, Any]] = {}
    while waiting or running:
        while waiting and len(running) < jobs:
            case = waiting.pop(0)
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(work, case, writer))
            process.start()
            writer.close()
            running[reader] = case, process
        for ready in wait(running):
            assert isinstance(ready, Connection)
            case, process = running.pop(ready)
            try:
                result = ready.recv()
            except EOFError:
                result = {"problem": "the process died, or ran out of time"}
            process.kill()
            process.join()
            yield case, result


def _run(work: Callable[[str], Result], case: str, writer: Connection) -> None:
    signal.alarm(_MOST_SECONDS)
    if not os.environ.get("MXQ_SURVEY_VERBOSE"):
        for stream in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        writer.send(work(case))
    except Exception as error:
        traceback.print_exc()
        writer.send({"problem": brief(error)})
