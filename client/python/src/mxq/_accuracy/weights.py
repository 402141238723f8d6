"""A model's files, as the tensors that its class in transformers has."""

import copy
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key

from mxq import _native
from mxq._errors import InvalidArgumentError

_PIECE_BYTES = 8 << 20

_DTYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
}


class Source(NamedTuple):
    """A tensor of the files."""

    name: str
    pattern: str | None  # The converter's, which it matched.
    place: int  # Among those that did. Where each expert has a tensor, it is that expert's number.


@dataclass(eq=False)
class _Recipe:
    """transformers may join some tensors of the files into one, or cut one into several."""

    first_target: str
    converter: Any
    sources: list[Source] = field(default_factory=list)


class Weights:
    """Quantized ones come decoded. It is an error if the files lack one of `model`'s parameters."""

    def __init__(
        self, files: _native.Model, folder: Path, model: Any, device: torch.device
    ) -> None:
        self.stored = files.tensors
        self._folder, self._model, self._device = folder, model, device
        self._readers = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self._wanted = model.state_dict(keep_vars=True)
        self._makers: dict[str, tuple[_Recipe, str]] = {}
        for recipe in self._find_recipes():
            for target, made in self._follow(recipe, self._outline).items():
                self._accept(target, made, recipe)
        self._tie()
        self._stay_f32 = list(getattr(model, "_keep_in_fp32_modules_strict", None) or ())

    def __contains__(self, target: str) -> bool:
        return target in self._makers

    def sources_of(self, target: str) -> list[Source]:
        return self._makers[target][0].sources

    def is_as_stored(self, target: str) -> bool:
        recipe = self._makers[target][0]
        return recipe.converter is None and self.stored[recipe.sources[0].name].format is None

    def load(self, targets: Iterable[str]) -> dict[str, torch.Tensor]:
        """Each has memory of its own."""
        made: dict[_Recipe, dict[str, torch.Tensor]] = {}
        loaded = {}
        for target in targets:
            recipe, name = self._makers[target]
            if recipe not in made:
                made[recipe] = self._follow(
                    recipe, partial(self.read, dtype=self._dtype_of(target))
                )
            loaded[target] = (
                made[recipe][name]
                .to(memory_format=torch.contiguous_format, copy=len(made[recipe]) > 1)
                .contiguous()
            )
        return loaded

    def read(
        self, name: str, dtype: torch.dtype, runs: Sequence[range] | None = None
    ) -> torch.Tensor:
        """All of it, or those runs of a matrix's rows."""
        stored = self.stored[name]
        shape = stored.shape if runs is None else [sum(map(len, runs)), stored.shape[1]]
        host = torch.empty(
            shape, dtype=_DTYPES[stored.dtype], pin_memory=self._device.type != "cpu"
        )
        row_bytes = max(math.prod(shape[-1:]) * host.itemsize, 1)
        step = max(_PIECE_BYTES // row_bytes, 1)

        def fill(rows: range, first: int) -> None:
            stored.read(
                rows.start * row_bytes, host.data_ptr() + first * row_bytes, len(rows) * row_bytes
            )

        runs = runs or [range(host.nbytes // row_bytes)]
        pieces = [run[at : at + step] for run in runs for at in range(0, len(run), step)]
        each = self._readers.map if len(runs) == 1 else map  # Single rows are not worth a thread.
        list(each(fill, pieces, itertools.accumulate(map(len, pieces), initial=0)))
        return host.to(self._device, non_blocking=True).to(dtype)

    def _dtype_of(self, target: str) -> torch.dtype:
        stays = any(part in target for part in self._stay_f32)
        return torch.float32 if stays else self._wanted[target].dtype

    def _outline(self, name: str) -> torch.Tensor:
        if self.stored[name].dtype not in _DTYPES:
            raise self._misfit(f"{name!r} is {self.stored[name].dtype}, which mxq cannot run")
        return torch.empty(self.stored[name].shape, device="meta")

    def _find_recipes(self) -> Iterable[_Recipe]:
        transforms = get_model_conversion_mapping(self._model)
        converters = [each for each in transforms if isinstance(each, WeightConverter)]
        renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
        recipes: dict[str, _Recipe] = {}
        places = Counter[tuple[str, str | None]]()
        prefix = self._model.base_model_prefix
        for name in sorted(self.stored, key=dot_natural_key):
            target, pattern = rename_source_key(name, renamings, converters, prefix, self._wanted)
            if target not in self._wanted:
                target, pattern = name, None
            if target in self._wanted:
                recipe = recipes.setdefault(target, _Recipe(target, by_pattern.get(pattern)))
                recipe.sources.append(Source(name, pattern, places[target, pattern]))
                places[target, pattern] += 1
        return recipes.values()

    def _follow(
        self, recipe: _Recipe, read: Callable[[str], torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        if recipe.converter is None:
            return {recipe.first_target: read(recipe.sources[0].name)}
        converter = copy.deepcopy(recipe.converter)
        for name, pattern, _ in recipe.sources:
            converter.add_tensor(recipe.first_target, name, pattern, partial(read, name))
        made = converter.convert(recipe.first_target, model=self._model, config=self._model.config)
        return {name: each[0] if isinstance(each, list) else each for name, each in made.items()}

    def _accept(self, target: str, made: torch.Tensor, recipe: _Recipe) -> None:
        if target not in self._wanted:
            return
        if made.shape != (wanted := self._wanted[target].shape):
            raise self._misfit(f"{target!r} is {list(made.shape)}; its config says {list(wanted)}")
        self._makers[target] = recipe, target

    def _tie(self) -> None:
        by_identity = {id(self._wanted[name]): maker for name, maker in self._makers.items()}
        for target, tensor in self._wanted.items():
            if target not in self._makers and id(tensor) in by_identity:
                self._makers[target] = by_identity[id(tensor)]
            if target not in self._makers and tensor.is_meta:
                raise self._misfit(f"no shard holds {target!r}")

    def _misfit(self, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{str(self._folder)!r}: {cause}")
