"""Finds what one engine calls a family's modules, and which of mxq's outputs it loads rightly."""

import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Any

from families import cases
from families.engine import Engine, Original
from families.isolation import brief
from families.names import key_of, prefixes_of, template_of, unwrapped
from families.tracing import Marks, Module

Entry = dict[str, Any]


def convert(mxq: str, model: Path, out: Path, *flags: str) -> Entry:
    """The report. It raises PermissionError if mxq refuses."""
    command = [mxq, "convert", str(model), str(out), "--json", "--device=cpu", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 1:
        raise PermissionError(result.stderr.strip().removeprefix("mxq: error: "))
    result.check_returncode()
    report: Entry = json.loads(result.stdout)
    return report


class Survey:
    def __init__(self, mxq: str, name: str, engine: Engine, model: Path, structure: Entry) -> None:
        self._mxq, self._name, self._engine = mxq, name, engine
        self._model, self._structure = model, structure
        self._wrappers = structure["wrappers"]

    def run(self, original: Original, marks: Marks) -> Entry:
        support, plain = self._name_modules(original.modules(marks))
        by_format: dict[str, list[Entry]] = defaultdict(list)
        failures = {}
        for dialect, formats in self._engine.FORMATS.items():
            for name in formats:
                for rung in self._ladder(dialect, plain):
                    loaded = []
                    for way in (each | {"formats": [name]} for each in rung):
                        try:
                            loaded.append(self._try(original, support, way))
                        except Exception as error:
                            failures[json.dumps(way)] = brief(error)
                    if loaded:
                        by_format[name] += loaded
                        break
        ways = [way for found in by_format.values() for way in _surest(original, found)]
        return support | {"ways": ways, "failures": failures}

    def _linears_of(self, stored: str) -> list[str]:
        """The keys of the main model's matrices that a stored tensor holds."""
        key = key_of(stored, self._wrappers)
        if experts := self._structure["experts"].get(key):
            return list(experts["into"])
        return (
            [key]
            if any(key in self._structure[kind] for kind in ("linears", "stays", "unfit"))
            else []
        )

    def _name_modules(self, modules: list[Module]) -> tuple[Entry, list[str]]:
        """Also gives the Linear layers that the engine always builds unquantized."""
        names = defaultdict(set)
        plain, inside, outside = set[str](), set[str](), set[str]()
        for module in modules:
            called = [
                unwrapped(each, self._wrappers) for each in (module.name, *module.also_called)
            ]
            held = [(stored, key) for stored in module.holds for key in self._linears_of(stored)]
            if not module.quantizable:
                plain.update(key for _, key in held)
                continue
            (inside if held else outside).add(called[0])
            for stored, key in held:
                inside.add(unwrapped(stored, self._wrappers))
                for name in (template_of(each, stored) for each in called):
                    if "#" not in name:
                        raise ValueError(
                            f"it calls {stored} {name!r}, which no list can tell apart"
                        )
                    names[name].add(key)
        loaded = plain.union(*names.values()) & set(self._structure["linears"])
        if 2 * len(loaded) < len(self._structure["linears"]):
            raise ValueError("it leaves most of the original's weights unread")
        if any(".experts.#." in key for key in set(self._structure["linears"]) - loaded):
            raise ValueError("it leaves the original's experts unread")

        main = {prefix for name in inside for prefix in prefixes_of(name)}
        roots = {next((p for p in prefixes_of(name) if p not in main), "") for name in outside}
        own = {name for name, keys in names.items() if name in keys}
        support = {
            # A name that the files have too goes without saying, unless it stands for more alone.
            "modules": {
                name: sorted(keys)
                for name, keys in sorted(names.items())
                if name not in own or (len(keys) > 1 and not _is_fused_elsewhere(keys, names, own))
            },
            "outside": sorted(roots - {""}),
        }
        return support, sorted(plain & loaded)

    def _ladder(self, dialect: str, plain: list[str]) -> Iterator[list[Entry]]:
        """The outputs to try. The later are tried only if none of the earlier loads."""
        experts = self._structure["experts"].values()
        if dialect == "gpt-oss":  # It is for experts that alternate, and for nothing else.
            if any(each["alternate"] for each in experts):
                others = set(self._structure["linears"]).difference(*(e["into"] for e in experts))
                yield [{"dialect": dialect, "experts": "fused", "stays": sorted(others)}]
            return
        forms = ["split", "fused"] if any(each.get("usual") for each in experts) else ["split"]
        yield [{"dialect": dialect, "experts": form, "stays": plain} for form in forms]
        if experts:
            stays = sorted(set(plain).union(*(each["into"] for each in experts)))
            yield [{"dialect": dialect, "experts": form, "stays": stays} for form in forms]

    def _try(self, original: Original, support: Entry, way: Entry) -> Entry:
        model_type = cases.settings_of(self._model)["model_type"]
        family = self._structure | {"engines": {self._name: support | {"ways": [way]}}}
        flags = ["--for", self._name, "--format", way["formats"][0]]
        # mxq leaves most of a model unquantized only if it is told to.
        experts = [key for key in way["stays"] if ".experts.#." in key]
        for key in experts and [*experts, *self._structure["unfit"]]:
            flags += ["--skip", re.escape(key).replace(r"\#", r"\d+")]
        with tempfile.TemporaryDirectory() as scratch:
            table, out = Path(scratch, "table.json"), Path(scratch, "out")
            table.write_text(json.dumps({"version": 1, "families": {model_type: family}}))
            report = convert(self._mxq, self._model, out, "--table", str(table), *flags)
            way = way | {"stays": sorted({*way["stays"], *self._too_narrow(report)})}
            if not original.check(out)["rounded"]:
                raise ValueError("no parameter differs from the original's")
            if way["dialect"] == "fp8" and hasattr(original, "check_as_on_a_gpu"):
                try:
                    original.check_as_on_a_gpu(out)
                except Exception:
                    return way | {"decode": True}
        return way

    def _too_narrow(self, report: Entry) -> Iterator[str]:
        """What stayed for its size here may not in a real model, and nobody has seen it load."""
        for name, fate in report["tensors"].items():
            if "not a multiple of" in fate.get("reason", ""):
                yield from self._linears_of(name)


def _surest(original: Original, ways: list[Entry]) -> list[Entry]:
    if not hasattr(original, "doubts"):
        return ways
    sure = [way for way in ways if not original.doubts(way["dialect"])]
    return (
        sure if min(map(_count_stays, sure), default=inf) <= min(map(_count_stays, ways)) else ways
    )


def _count_stays(way: Entry) -> float:
    return len(way["stays"])


def _is_fused_elsewhere(keys: set[str], names: dict[str, set[str]], own: set[str]) -> bool:
    return any(keys <= others for name, others in names.items() if name not in own)
