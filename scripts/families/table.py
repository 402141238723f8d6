"""Joins what was found of each case into the table that mxq is built with."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from families import engine, exceptions

Entry = dict[str, Any]


def gather(work: Path) -> Entry:
    by_type = defaultdict(list)
    for path in sorted(work.glob("*/structure.json")):
        by_type[path.parent.name.partition("+")[0]].append(path.parent)
    engines = {
        name: {"version": path.read_text()} | exceptions.ENGINES[name]
        for name in engine.NAMES
        if (path := work / f"{name}.version").exists()
    }
    families = {model_type: _family(folders) for model_type, folders in sorted(by_type.items())}
    return {"version": 1, "engines": engines, "families": families}


def text_of(table: Entry) -> str:
    """A line for each family, so that a diff shows which have changed."""
    lines = (f"{_dump(name)}:{_dump(family)}" for name, family in table["families"].items())
    head = _dump({key: value for key, value in table.items() if key != "families"})
    return head[:-1] + ',"families":{\n' + ",\n".join(lines) + "\n}}\n"


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _read(path: Path) -> Entry:
    entry: Entry = json.loads(path.read_text()) if path.exists() else {}
    return entry


def _family(forms: list[Path]) -> Entry:
    family = _union([_read(form / "structure.json") for form in forms])
    family["linears"] = [
        key for key in family["linears"] if key not in family["stays"] | family["unfit"]
    ]
    family["former_text"] = exceptions.FORMER_TEXT_TYPES.get(family.get("text"))
    family["engines"] = {}
    for name in engine.NAMES:
        found = [_read(form / f"{name}.json") for form in forms]
        loaded = [each for each in found if "ways" in each]
        if loaded and (ways := _ways_of_all([each["ways"] for each in loaded])):
            support = _union([{k: each[k] for k in ("modules", "outside")} for each in loaded])
            # What only a form that the engine could not load has, nobody has seen it take.
            tried = (
                _read(f / "structure.json")
                for f, e in zip(forms, found, strict=True)
                if "ways" in e
            )
            untried = set(family["linears"]).difference(*(each["linears"] for each in tried))
            ways = [way | {"stays": sorted({*way["stays"], *untried})} for way in ways]
            family["engines"][name] = _without_empty(support) | {
                "ways": list(map(_without_empty, ways))
            }
    return _without_empty(family)


def _ways_of_all(by_form: list[list[Entry]]) -> list[Entry]:
    """A form with no fused experts suits either way of writing them."""
    found: dict[str, Entry] = {}  # Those that differ only in their formats are one.
    for name, dialect, experts in dict.fromkeys(
        (*w["formats"], w["dialect"], w["experts"]) for ws in by_form for w in ws
    ):
        same = [
            [w for w in ws if (w["formats"], w["dialect"]) == ([name], dialect)] for ws in by_form
        ]
        best = [min(ways, key=lambda way: way["experts"] != experts) for ways in same if ways]
        is_shown = all(way["experts"] in (experts, "split") for way in best)
        if len(best) == len(by_form) and is_shown:
            way = _union(best) | {"experts": experts, "formats": []}
            found.setdefault(_dump(way), way)["formats"].append(name)
    return list(found.values())


def _union(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        keys = sorted(set().union(*values))
        return {key: _union([each[key] for each in values if key in each]) for key in keys}
    if isinstance(values[0], list):
        return list(dict.fromkeys(item for each in values for item in each))
    return values[0]


def _without_empty(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if value}
