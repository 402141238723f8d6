"""A line that says how far a model has come."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from mxq._accuracy.streaming import StreamedModel
from mxq._watch import Watch


@contextlib.contextmanager
def showing(label: str, models: Sequence[StreamedModel], passes: int) -> Iterator[None]:
    """Of `passes` batches through each of `models`."""
    total = passes * sum(len(model.stages) for model in models)
    done, start = 0, time.monotonic()

    def advance() -> None:
        nonlocal done
        done = min(done + 1, total)
        left = int((time.monotonic() - start) * (total - done) / done)
        watch.tick(f"{label}: {done / total:.0%}, {left // 60}:{left % 60:02} left")

    with Watch(quiet_seconds=0) as watch:
        for model in models:
            model.on_stage = advance
        yield
