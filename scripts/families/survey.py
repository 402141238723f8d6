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
        ways, failures = [], {}
        for dialect in self._engine.DIALECTS:
            for rung in self._ladder(dialect, plain):
                for way in rung:
                    try:
                        ways.append(self._try(original, support, way))
                    except Exception as error:
                        failures[json.dumps(way)] = brief(error)
                if ways and ways[-1]["dialect"] == dialect:
                    break
        if hasattr(original, "doubts"):
            sure = [way for way in ways if not original.doubts(way["dialect"])]
            if min(map(_count_stays, sure), default=inf) <= min(map(_count_stays, ways), default=0):
                ways = sure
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
        forms = ["split", "fused"] if any(each.get("usual") for each in experts) else ["split"]
        yield [{"dialect": dialect, "experts": form, "stays": plain} for form in forms]
        if experts:
            stays = sorted(set(plain).union(*(each["into"] for each in experts)))
            yield [{"dialect": dialect, "experts": form, "stays": stays} for form in forms]

    def _try(self, original: Original, support: Entry, way: Entry) -> Entry:
        model_type = cases.settings_of(self._model)["model_type"]
        family = self._structure | {"engines": {self._name: support | {"ways": [way]}}}
        flags = ["--for", self._name]
        for key in way["stays"]:
            if (
                ".experts.#." in key
            ):  # mxq leaves most of a model unquantized only if it is told to.
                flags += ["--skip", re.escape(key).replace(r"\#", r"\d+")]
        with tempfile.TemporaryDirectory() as scratch:
            table, out = Path(scratch, "table.json"), Path(scratch, "out")
            table.write_text(json.dumps({"version": 1, "families": {model_type: family}}))
            convert(self._mxq, self._model, out, "--table", str(table), *flags)
            if not original.check(out)["rounded"]:
                raise ValueError("no parameter differs from the original's")
            if way["dialect"] == "fp8" and hasattr(original, "check_as_on_a_gpu"):
                try:
                    original.check_as_on_a_gpu(out)
                except Exception:
                    return way | {"decode": True}
        return way


def _count_stays(way: Entry) -> float:
    return len(way["stays"])


def _is_fused_elsewhere(keys: set[str], names: dict[str, set[str]], own: set[str]) -> bool:
    return any(keys <= others for name, others in names.items() if name not in own)
