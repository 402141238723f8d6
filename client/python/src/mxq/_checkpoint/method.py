"""How to save, whatever the state and the place."""

import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from mxq import _native
from mxq._errors import InvalidArgumentError
from mxq._session import Session

Patterns: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None
Preset: TypeAlias = Literal["exact", "moments", "compact"]


class Method:
    """Making one checks it."""

    def __init__(
        self,
        preset: Preset = "exact",
        zstd: bool = True,
        lossy: Patterns = None,
        keep: Patterns = None,
        snapshot_device_bytes: int = 0,
        engine: Session | Any = "cpu",
    ) -> None:
        """`engine` is a client's session, or a device."""
        _native.Method(True, str(preset))
        if not isinstance(snapshot_device_bytes, int | float) or not snapshot_device_bytes >= 0:
            raise InvalidArgumentError(
                f"snapshot_device_bytes is {snapshot_device_bytes!r}; expected 0 or more"
            )
        self.preset, self.zstd, self.device_bytes = preset, bool(zstd), snapshot_device_bytes
        self.lossy, self.keep = _compiled("lossy", lossy), _compiled("keep", keep)
        self.session = engine if isinstance(engine, Session) else None
        self.device = "cpu" if self.session else "cuda:0" if str(engine) == "cuda" else str(engine)

    def wish_for(self, path: str) -> tuple[bool, str | None]:
        """Whether `lossy` names that tensor, and why the caller wants it exact."""
        is_named = any(pattern.search(path) for pattern in self.lossy)
        is_kept = any(pattern.search(path) for pattern in self.keep)
        return is_named, "matches keep" if is_kept else None

    def check_patterns(self, paths: list[str]) -> None:
        """A mistyped `keep` would cost the tensors that it was meant for."""
        for option, patterns in ("lossy", self.lossy), ("keep", self.keep):
            for pattern in patterns:
                if not any(map(pattern.search, paths)):
                    raise InvalidArgumentError(
                        f"{option}'s pattern {pattern.pattern!r} matches no tensor"
                    )


def _compiled(option: str, patterns: Patterns) -> list[re.Pattern[str]]:
    if patterns is None:
        return []
    if isinstance(patterns, str) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    compiled = []
    for pattern in patterns:
        if pattern == "":  # It would match all, and reads like none.
            raise InvalidArgumentError(f"{option} has an empty pattern; '.*' matches all")
        try:
            compiled.append(re.compile(pattern))
            compiled[-1].search("")  # A pattern of bytes fails only here.
        except (re.error, TypeError) as error:
            raise InvalidArgumentError(
                f"{option} has the invalid pattern {pattern!r}: {error}"
            ) from None
    return compiled
