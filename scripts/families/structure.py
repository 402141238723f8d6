"""What a family's stored tensors are, by the modules that transformers loads them into."""

import re
from collections import Counter
from typing import Any

import torch
import transformers

from families import exceptions
from families.names import NUMBER, key_of, prefixes_of
from families.tracing import Marks

Entry = dict[str, Any]

_BLOCK = 32
_PROJECTIONS = {"gate_up_proj": ["gate", "up"], "up_proj": ["up"], "down_proj": ["down"]}


def describe(model: Any, marks: Marks) -> Entry:
    stacks = _main_stacks(model)
    holders = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name.startswith(tuple(f"{stack}." for stack in stacks)) and marks.held_by(module)
    }
    wrappers = _wrappers(model, stacks, {name: marks.held_by(m) for name, m in holders.items()})
    uses = Counter(id(each) for m in holders.values() for each in m.parameters(recurse=False))

    entry: Entry = {"wrappers": wrappers, "stays": {}, "unfit": {}, "spellings": {}, "experts": {}}
    linears: set[str] = set()
    for name, module in holders.items():
        for leaf, parameter in module.named_parameters(recurse=False):
            stored = marks.found_in(parameter)
            keys = list(dict.fromkeys(key_of(each, wrappers) for each in stored))
            own_key = key_of(f"{name}.{leaf}", wrappers)
            if leaf in _PROJECTIONS and parameter.ndim == 3 and stored:
                fused = {
                    each: marks.tensors[each] for each in stored if marks.tensors[each].ndim == 3
                }
                usual = _usual_experts(module, leaf, fused, wrappers, model.config.model_type)
                into = [key for each in usual.values() for key in each["into"]] or keys
                entry["experts"] |= {own_key: _layout(module, leaf, into)} | usual
                linears.update(into)
                continue
            for each in stored:
                reason = _reason_to_stay(each, marks.tensors[each], module, uses[id(parameter)])
                if reason:
                    kind = "stays" if reason.startswith(("embedding", "router")) else "unfit"
                    entry[kind][key_of(each, wrappers)] = reason
            linears.update(keys)
            if len(keys) == 1 and own_key != keys[0]:
                entry["spellings"].setdefault(own_key, keys[0])

    entry["linears"] = sorted(linears - entry["stays"].keys() - entry["unfit"].keys())
    entry["spellings"] = {k: v for k, v in entry["spellings"].items() if k not in linears}
    main = set(entry["linears"]) or linears
    main |= {key for key, usual in entry["spellings"].items() if usual in main}
    entry["stacks"] = sorted({key.partition(".#")[0] for key in main})
    for part in "text_config", "decoder":
        text_type = getattr(getattr(model.config, part, None), "model_type", None)
        if text_type and model.config.model_type != "encoder-decoder":
            entry["text"] = text_type
    return entry


def _main_stacks(model: Any) -> list[str]:
    """The lists of repeated layers, but not those of a tower beside a language model."""
    stacks: list[str] = []
    for name, module in model.named_modules():
        layers = [layer for word, layer in module.named_children() if word.isdigit()]
        is_chain = isinstance(module, torch.nn.Sequential) and len(set(map(type, layers))) > 1
        is_deep = any(p.ndim > 1 for m in layers for c in m.children() for p in c.parameters())
        if is_deep and not is_chain and not set(prefixes_of(name)).intersection(stacks):
            stacks.append(name)
    config = model.config
    of_text = {type(config.get_text_config(decoder=True))}
    if config.is_encoder_decoder and config.model_type.endswith(("encoder-decoder", "t5gemma")):
        is_text = getattr(config.encoder, "vocab_size", None)
        of_text |= {type(config.encoder)} if is_text else set()
    if hasattr(getattr(config, "encoder", None), "text_config"):
        of_text.add(type(config.encoder.text_config))
    return (
        [stack for stack in stacks if type(_config_at(model, stack)) in of_text]
        or [stack for stack in stacks if hasattr(_config_at(model, stack), "vocab_size")]
        or stacks
    )


def _config_at(model: Any, path: str) -> Any:
    around = [model, *map(model.get_submodule, prefixes_of(path))]
    configs = [getattr(module, "config", None) for module in around]
    return [each for each in configs if isinstance(each, transformers.PreTrainedConfig)][-1]


def _wrappers(model: Any, stacks: list[str], held: dict[str, list[str]]) -> list[str]:
    """The words before the innermost model that has all stacks, as built and as stored."""
    common = [
        path
        for path in (prefixes_of(stacks[0]) if stacks else [])
        if all(stack.startswith(f"{path}.") for stack in stacks)
        and isinstance(model.get_submodule(path), transformers.PreTrainedModel)
    ]
    outer = f"{common[-1]}." if common else ""
    words = {"model", model.base_model_prefix, *outer.split(".")}
    for name, stored in held.items():
        inner = "." + NUMBER.split(name)[0].removeprefix(outer)
        start = "." + NUMBER.split(stored[0])[0]
        words.update(start.removesuffix(inner).split(".") if start.endswith(inner) else [])
    return sorted(words - {""})


def _reason_to_stay(name: str, stored: torch.Tensor, module: Any, uses: int) -> str | None:
    if isinstance(module, torch.nn.Embedding):
        return "embedding"
    if stored.ndim == 2 and stored.shape[0] < _BLOCK:  # One output for each expert, or each head.
        return "router or gate"
    for pattern, reason in exceptions.STAYS.items():
        if re.search(pattern, name):
            return reason
    if not isinstance(module, torch.nn.Linear) or not name.endswith(".weight") or stored.ndim != 2:
        return "not a Linear"
    if uses > 1:
        return "tied into other layers"
    return "not tried" if stored.shape[1] % _BLOCK else None


def _layout(module: Any, leaf: str, into: list[str]) -> Entry:
    """How the module's own tensor of all experts comes apart."""
    transposed = getattr(module, "is_transposed", False)
    if hasattr(module, "gate_up_proj"):
        transposed = module.gate_up_proj.shape[1] != 2 * module.down_proj.shape[2]
    alternate = len(into) == 2 and not getattr(module, "is_concatenated", True)
    axis = "middle" if transposed else "last"
    return {"into": into, "k": axis, "alternate": alternate, "down": leaf == "down_proj"}


def _usual_experts(
    module: Any, leaf: str, stored: dict[str, torch.Tensor], wrappers: list[str], model_type: str
) -> dict[str, Entry]:
    """Likewise for the stored tensors that fill it, if the family's files have them fused too."""
    layouts = {}
    for index, (name, tensor) in enumerate(stored.items()):
        key = key_of(name, wrappers)
        parent = key.rpartition(".")[0].removesuffix(".experts")
        parts = _PROJECTIONS[leaf] if len(stored) == 1 else [_PROJECTIONS[leaf][index]]
        layout = _layout(module, leaf, [f"{parent}.experts.#.{part}_proj" for part in parts])
        if model_type.removesuffix("_text") in exceptions.EITHER_WAY_ROUND:
            layout["k"] = "either"
        elif tensor.shape[-1] != getattr(module, leaf).shape[-1]:
            layout["k"] = "last" if layout["k"] == "middle" else "middle"
        layouts[key] = layout | {"usual": True, "weight": name.endswith(".weight")}
    return layouts
