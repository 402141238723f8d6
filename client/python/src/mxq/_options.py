"""Checks the options of a call, which have the command line's names, and makes its plan."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Literal, SupportsIndex, TypeAlias

from mxq import _dtypes, _enums
from mxq._dtypes import Dtype
from mxq._errors import InvalidArgumentError
from mxq._plan import Encoding, Plan, Recipe

Groups: TypeAlias = Iterable[SupportsIndex] | Literal["leading"] | None

_MAX_GROUPS = 65536  # The server's limit, known here so that no huge list is made first.


def plan_quantize(
    shape: tuple[int, ...],
    dtype: Dtype,
    *,
    element: object = "e4m3",
    rule: str = "rceil",
    direction: str = "rowwise",
    scale_layout: str = "compact",
    groups: Groups = None,
    dbias: bool = False,
    act: str | None = None,
    dact: str | None = None,
    report_errors: bool = False,
) -> Plan:
    if act is not None and dact is not None:
        raise InvalidArgumentError("act and dact exclude each other")
    activation = dact if act is None else act
    recipe = Recipe(
        rule=_enums.RULES.check(rule),
        activation=None if activation is None else _enums.ACTIVATIONS.check(activation),
        backward=dact is not None,
        dbias=bool(dbias),
        report_errors=bool(report_errors),
    )
    element_type = _choose_type(_enums.ELEMENTS, element)
    return Plan(make_encoding(shape, element_type, direction, scale_layout, groups), dtype, recipe)


def make_encoding(
    shape: tuple[int, ...], element: Dtype, direction: str, scale_layout: str, groups: Groups
) -> Encoding:
    if not shape:
        raise InvalidArgumentError("a scalar has no blocks; reshape it to one dimension")
    return Encoding(
        shape,
        _count_group_rows(groups, shape),
        element,
        _enums.DIRECTIONS.check(direction),
        _enums.SCALE_LAYOUTS.check(scale_layout),
    )


def choose_float(dtype: object) -> Dtype:
    return _choose_type(_enums.DTYPES, dtype)


def _choose_type(choices: _enums.Choices, wanted: object) -> Dtype:
    """Takes "bf16" as well as torch.bfloat16 and its NumPy twin."""
    known = _dtypes.BY_NAME.get(_dtypes.name_of(wanted))
    return _dtypes.BY_OPTION[choices.check(known.option if known and known.option else wanted)]


def _count_group_rows(groups: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    rows = math.prod(shape[:-1])
    if groups is None:
        return (rows,)
    if isinstance(groups, str) and groups == "leading":
        if len(shape) < 2:
            raise InvalidArgumentError("leading groups need 2 dimensions or more, not 1")
        _check_group_count(shape[0])
        return (math.prod(shape[1:-1]),) * shape[0]

    try:
        # A tensor of counts leaves its GPU in one copy.
        counts = tuple(
            map(operator.index, groups.tolist() if hasattr(groups, "tolist") else groups)
        )
    except TypeError as error:
        raise InvalidArgumentError(
            f"groups must be 'leading', or each group's number of rows: {error}"
        ) from None
    _check_group_count(len(counts))
    if min(counts, default=0) < 0:
        raise InvalidArgumentError(f"a group has {min(counts)} rows; expected 0 to {rows}")
    if sum(counts) != rows:
        raise InvalidArgumentError(
            f"the groups have {sum(counts)} rows in all, but the tensor has {rows}"
        )
    return counts


def _check_group_count(count: int) -> None:
    if count > _MAX_GROUPS:
        raise InvalidArgumentError(f"{count} groups are too many; the limit is {_MAX_GROUPS}")
