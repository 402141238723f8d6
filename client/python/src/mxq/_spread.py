"""Runs a plan on a fleet: a large one as shares, over the connections that are idle."""

from functools import partial

from mxq import _shares
from mxq._enums import PART_NAMES
from mxq._fleet import Fleet, Lane
from mxq._methods import unary_method
from mxq._plan import Plan
from mxq._scope import Crew, Scope
from mxq._share_call import Work, run_share
from mxq._shares import Share
from mxq.v1 import spec_pb2

# Input and output. A small share is mostly start-up; a large one is much to lose or to wait for.
_MIN_SHARE_BYTES = 8 << 20
_MAX_SHARE_BYTES = 128 << 20
_MAX_SCALES_AHEAD_BYTES = 32 << 20  # The server's limit. Dequantize sends its scales first.
_SHARES_PER_STREAM = 2  # So that a fast connection can take work off a slow one.
_SHARES_PREPARED_AT_ONCE = 3


def validate(fleet: Fleet, plan: Plan, scope: Scope) -> dict[str, int]:
    """Has a server check the plan. Gives the bytes of each output."""
    method = unary_method(plan)
    request = method.request(spec=plan.spec(), validate_only=True)
    parse = method.response.FromString
    reply = fleet.run(lambda lane: lane.connection.ask(method.path, request, parse, scope), scope)
    return {PART_NAMES[output.part]: output.size_bytes for output in reply.header.outputs}


def is_large(plan: Plan) -> bool:
    return plan.total_bytes > _MIN_SHARE_BYTES


def spread(fleet: Fleet, work: Work, scope: Scope) -> list[spec_pb2.Statistics]:
    """Gives the statistics of each share, in order."""

    def run(share: Share, scope: Scope, taken: Lane | None = None) -> spec_pb2.Statistics:
        return fleet.run(
            lambda lane: run_share(lane.connection, work, share, scope), scope, taken=taken
        )

    def prepare(share: Share) -> Share:
        if share.plan.total_bytes <= _MAX_SHARE_BYTES:  # A larger one would wait long to start.
            for part, preparer in work.preparers.items():
                preparer(share.offsets[part], share.offsets[part] + share.plan.sizes[part])
        return share

    plan = work.plan
    if not is_large(plan):
        return [run(Share.whole(plan), scope)]

    even = plan.total_bytes // fleet.width // _SHARES_PER_STREAM
    shares = _shares.cut(plan, max(_MIN_SHARE_BYTES, min(even, _largest_share(plan))))
    results = []
    # Fresh pages cost as much as a copy, so other threads pay for them ahead of the streams.
    with Crew(scope) as crew, Crew(scope) as vanguard:
        for share in vanguard.map(prepare, shares, _SHARES_PREPARED_AT_ONCE):
            # One share always runs, however busy the lanes are, so calls never wait for each other.
            while (lane := fleet.take_spare() if crew.busy else fleet.take(scope)) is None:
                crew.collect()
            results.append(crew.start(partial(run, share, crew.scope, lane)))
        crew.finish()
    return [result.result() for result in results]


def _largest_share(plan: Plan) -> int:
    if plan.recipe or plan.sizes[plan.inputs[1]] <= _MAX_SCALES_AHEAD_BYTES:
        return _MAX_SHARE_BYTES
    # A compact scale comes with at least three other bytes. Padded ones can be most of a share.
    compact = plan.encoding.scale_layout == "compact"
    return min(_MAX_SHARE_BYTES, _MAX_SCALES_AHEAD_BYTES * (4 if compact else 1))
