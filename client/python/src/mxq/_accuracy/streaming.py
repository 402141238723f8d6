"""Runs a model with the weights of one stage in memory: a layer, the embeddings or the head.

The model's own `forward` does the work, so nothing here depends on an architecture. Each batch runs
as a coroutine that pauses before each stage, so a stage is read once for all of them.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from greenlet import getcurrent, greenlet
from torch.utils.checkpoint import checkpoint

from mxq import _native
from mxq._accuracy import skeleton
from mxq._accuracy.memory import Room, keep_off_the_heap
from mxq._accuracy.products import Tap, Tapping
from mxq._accuracy.vocabulary import FromTheFile
from mxq._accuracy.weights import Weights

# Outside the layers, a smaller matrix stays in memory.
_LEAST_VALUES_OF_A_STAGE = 1 << 24


@dataclass(eq=False)
class Stage:
    name: str
    module: torch.nn.Module
    targets: list[str]  # The tensors that it loads.
    is_layer: bool


class _Runner(greenlet):
    pass


class StreamedModel:
    """A model in `folder`, in any dialect.

    Attributes:
        tap: Stands in for each product with a stage's weights.
        on_stage: Is called whenever a batch leaves a stage.
    """

    def __init__(
        self, folder: Path, device: torch.device, dtype: torch.dtype, trust_remote_code: bool
    ) -> None:
        self.folder, self.device, self.dtype = folder, device, dtype
        self.files = _native.Model(folder)
        keep_off_the_heap(self.files)
        self.module, self.quantization = skeleton.build(folder, dtype, trust_remote_code)
        self.config = self.module.config.get_text_config()
        self.weights = Weights(self.files, folder, self.module, device)
        self.room = Room(self.module, self.weights, device, dtype)
        self.tap: Tap | None = None
        self.on_stage: Callable[[], None] = lambda: None
        self._head = self.module.get_output_embeddings()
        self.stages = list(self._find_stages("", self.module))
        self._loaded: dict[Stage, dict[str, torch.Tensor]] = {}
        self._keeps = False
        self._place_the_rest()
        for stage in self.stages:
            self._unload(stage)
            stage.module.forward = partial(self._enter, stage, stage.module.forward)

    def logits(self, batches: Sequence[torch.Tensor]) -> Generator[torch.Tensor, None, None]:
        """Each is worked out when it is asked for, since it is larger than all that leads to it."""
        with self._run_up_to_the_head(batches) as results:
            for runner in list(results):
                result = results.pop(runner)
                while not runner.dead:
                    result = runner.switch()
                yield result

    def run_layers(self, batches: Sequence[torch.Tensor]) -> None:
        """For the tap's sake."""
        with self._run_up_to_the_head(batches):
            pass

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.module(input_ids=batch.to(self.device), use_cache=False).logits

    @contextlib.contextmanager
    def keeping(self) -> Iterator[None]:
        """For work of many passes: stages stay in memory, if all of them fit."""
        self._keeps = self.room.holds_the_model
        try:
            yield
        finally:
            self._keeps = False
            self._unload_all()

    @contextlib.contextmanager
    def _run_up_to_the_head(self, batches: Sequence[torch.Tensor]) -> Iterator[dict[_Runner, Any]]:
        """Gives what each runner last gave: the stage that it waits for, or its logits."""
        runners = [_Runner(partial(self.forward, batch)) for batch in batches]
        try:
            results = {each: each.switch() for each in runners}
            while going := [
                k for k, at in results.items() if not k.dead and at.module is not self._head
            ]:
                results.update({each: each.switch() for each in going})
            if not self._keeps:
                self._unload_all()
            yield results
        finally:
            for runner in runners:
                runner.throw()
            if not self._keeps:
                self._unload_all()

    def _enter(self, stage: Stage, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if isinstance(runner := getcurrent(), _Runner) and runner.parent is not None:
            runner.parent.switch(stage)
        run = partial(self._run, stage, forward)
        given = [*args, *kwargs.values()]
        if not torch.is_grad_enabled() or not any(
            getattr(each, "requires_grad", False) for each in given
        ):
            return run(*args, **kwargs)

        # A backward pass runs the stage again, and so needs neither its weights nor its
        # activations to have stayed. Only the reentrant kind leaves no graph in between.
        def again(*given: Any) -> Any:
            return run(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

        return checkpoint(again, *given, use_reentrant=True, preserve_rng_state=False)

    def _run(self, stage: Stage, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if source := self._source_to_stream(stage):
            self._unload_all()
            mode: Any = FromTheFile(self.weights, source, stage.module.weight)
        else:
            weights = self._load(stage)
            mode = Tapping(weights, self.tap) if self.tap else contextlib.nullcontext()
        with mode:
            result = forward(*args, **kwargs)
        self.on_stage()
        return result

    def _source_to_stream(self, stage: Stage) -> str | None:
        module, (target, *others) = stage.module, stage.targets
        is_simple = isinstance(module, torch.nn.Embedding) or type(module) is torch.nn.Linear
        if (
            self._keeps
            or others
            or stage.is_layer
            or not is_simple
            or not self.weights.is_as_stored(target)
        ):
            return None
        return self.weights.sources_of(target)[0].name

    def _load(self, stage: Stage) -> dict[str, torch.Tensor]:
        if stage not in self._loaded:
            if not self._keeps:
                self._unload_all()
            self._loaded[stage] = self.weights.load(stage.targets)
            for target, tensor in self._loaded[stage].items():
                self._set(target, tensor)
        return self._loaded[stage]

    def _unload_all(self) -> None:
        while self._loaded:
            self._unload(self._loaded.popitem()[0])

    def _unload(self, stage: Stage) -> None:
        """Code outside a stage may ask for a weight's type or device. Any other use gives NaN."""
        for target in stage.targets:
            old = self.module.get_parameter(target)
            filler = torch.nan if old.is_floating_point() else 0
            one = torch.full((), filler, dtype=old.dtype, device=self.device)
            self._set(target, one.expand(old.shape))

    def _set(self, target: str, tensor: torch.Tensor) -> None:
        path, _, leaf = target.rpartition(".")
        owner = self.module.get_submodule(path)
        is_parameter = isinstance(getattr(owner, leaf), torch.nn.Parameter)
        setattr(
            owner, leaf, torch.nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor
        )

    def _place_the_rest(self) -> None:
        staged = {target for stage in self.stages for target in stage.targets}
        buffers = dict(self.module.named_buffers(remove_duplicate=False))
        for name, buffer in buffers.items():
            self._set(name, buffer.to(self.device))
        rest = [
            name for name in self.module.state_dict() if name in self.weights and name not in staged
        ]
        for target, tensor in self.weights.load(rest).items():
            self._set(target, tensor)

    def _find_stages(self, path: str, module: torch.nn.Module) -> Iterator[Stage]:
        for leaf, child in module.named_children():
            name = f"{path}.{leaf}".removeprefix(".")
            parameters = dict(child.named_parameters(name, remove_duplicate=False))
            is_layer = isinstance(module, torch.nn.ModuleList) and not isinstance(
                child, torch.nn.ModuleList
            )
            is_large = (
                isinstance(child, torch.nn.Linear | torch.nn.Embedding)
                and child.weight.numel() >= _LEAST_VALUES_OF_A_STAGE
            )
            if parameters and (is_layer or is_large or child is self._head):
                yield Stage(name, child, list(parameters), is_layer)
            else:
                yield from self._find_stages(name, child)
