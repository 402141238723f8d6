"""The tokens that a model is run on: a file's, or its own."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import torch
import transformers

from mxq._accuracy import options as defaults
from mxq._accuracy import progress, skeleton
from mxq._accuracy.options import Options
from mxq._accuracy.streaming import StreamedModel
from mxq._errors import InvalidArgumentError

Tokens: TypeAlias = list[int]
Purpose: TypeAlias = Literal["calibrate", "evaluate"]
T = TypeVar("T")

_MOST_CHARACTERS_OF_A_TOKEN = 32  # On average. This bounds what is read of a plain file.
_LINE_SUFFIXES = ".jsonl", ".ndjson", ".json"
_KEYS_OF_THE_LONGEST_CONTEXT = "max_position_embeddings", "max_seq_len", "max_target_positions"


def sequences_for(model: StreamedModel, options: Options, purpose: Purpose) -> list[Tokens]:
    tokens = options.tokens or defaults.TOKENS
    usual = defaults.CONTEXT_OF_OWN_TEXT if options.text is None else defaults.CONTEXT_OF_A_FILE
    limits = (getattr(model.config, key, None) for key in _KEYS_OF_THE_LONGEST_CONTEXT)
    most = next((each for each in limits if isinstance(each, int) and each > 1), None)
    if most and options.context and options.context > most:
        raise InvalidArgumentError(f"context is {options.context}; the model takes {most} tokens")
    context = min(options.context or usual, most or tokens, tokens)
    if options.text is None:
        seed = 2 * options.seed + (purpose == "evaluate")  # No seed of one is a seed of the other.
        with skeleton.blaming(model.folder, "write a text, so it needs --text"):
            return _write(model, tokens // context, context, seed)
    with skeleton.blaming(model.folder, "load its tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            model.folder.absolute(), trust_remote_code=options.trust_remote_code
        )
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # transformers makes up such a one.
        raise InvalidArgumentError(f"{str(model.folder)!r} has no tokenizer with a vocabulary")
    path = Path(options.text)
    try:
        sequences = _take(_cut(_read(path, tokenizer, tokens), context, tokenizer), tokens)
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"{str(path)!r} is not UTF-8 text: {error.reason}") from None
    if not sequences:
        raise InvalidArgumentError(f"{str(path)!r} has no text of two tokens or more")
    if (last := max(map(max, sequences))) >= model.config.vocab_size:
        raise InvalidArgumentError(f"the tokenizer gives token {last}, which the model lacks")
    return sequences


def batches_of(sequences: Sequence[Tokens], most_tokens: int) -> list[torch.Tensor]:
    """Those of one length go together, so nothing is padded."""
    return [
        torch.tensor(batch)
        for length, alike in itertools.groupby(sorted(sequences, key=len, reverse=True), len)
        for batch in _in_shares([(each, length) for each in alike], most_tokens)
    ]


def passes_of(batches: Iterable[torch.Tensor], most_tokens: int) -> Iterator[list[torch.Tensor]]:
    return _in_shares([(each, each.numel()) for each in batches], most_tokens)


def _in_shares(sized: Iterable[tuple[T, int]], most: int) -> Iterator[list[T]]:
    share: list[T] = []
    taken = 0
    for item, size in sized:
        if share and taken + size > most:
            yield share
            share, taken = [], 0
        share.append(item)
        taken += size
    yield share


def _read(path: Path, tokenizer: Any, tokens: int) -> Iterator[Tokens]:
    """Each document."""
    most = tokens * _MOST_CHARACTERS_OF_A_TOKEN
    with path.open(encoding="utf-8-sig") as file:
        start = file.read(most)
        if "\0" in start:
            raise InvalidArgumentError(f"{str(path)!r} is not UTF-8 text: it has NUL bytes")
        if start.lstrip().startswith("{") or path.suffix.lower() in _LINE_SUFFIXES:
            start += file.readline()
        if path.suffix.lower() not in _LINE_SUFFIXES and not _starts_with_an_object(start):
            yield tokenizer(start[:most], verbose=False).input_ids
            return
        lines = itertools.chain(start.removesuffix("\n").split("\n"), file)
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                yield _tokens_of(json.loads(line), tokenizer, most)
            except Exception as error:  # A chat template raises what it likes.
                cause = str(error).partition("\n")[0]
                raise InvalidArgumentError(f"line {number} of {str(path)!r}: {cause}") from error


def _starts_with_an_object(text: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return isinstance(json.loads(text.lstrip().partition("\n")[0]), dict)
    return False


def _tokens_of(entry: Any, tokenizer: Any, most_characters: int) -> Tokens:
    content = entry.get("messages") or entry.get("text") if isinstance(entry, dict) else entry
    is_chat = isinstance(content, list) and all(
        isinstance(each, dict) and "role" in each for each in content
    )
    if is_chat:
        if not tokenizer.chat_template:
            raise ValueError("it has messages, but the model has no chat template")
        tools = entry.get("tools") if isinstance(entry, dict) else None
        content = tokenizer.apply_chat_template(content, tools=tools, tokenize=False)
    if not isinstance(content, str):
        raise ValueError(
            'expected {"text": "..."} or {"messages": [{"role": ..., "content": ...}]}'
        )
    encoded = tokenizer(content[:most_characters], add_special_tokens=not is_chat, verbose=False)
    return list(encoded.input_ids)


def _cut(documents: Iterable[Tokens], context: int, tokenizer: Any) -> Iterator[Tokens]:
    """Some models are lost without their first token, so each piece has it if its document does."""
    for document in documents:
        lead = document[:1] if document[:1] == [tokenizer.bos_token_id] else []
        step = context - len(lead)
        for first in range(len(lead), len(document), step):
            yield lead + document[first : first + step]


def _take(sequences: Iterable[Tokens], tokens: int) -> list[Tokens]:
    taken = []
    for sequence in sequences:
        if len(sequence) > 1:
            taken.append(sequence[:tokens])
            tokens -= len(sequence)
        if tokens < 2:
            break
    return taken


def _write(model: StreamedModel, count: int, context: int, seed: int) -> list[Tokens]:
    words = model.config.vocab_size
    named = [getattr(model.config, name, None) for name in ("bos_token_id", "eos_token_id")]
    ids = [each for entry in named for each in (entry if isinstance(entry, list) else [entry])]
    lead = next((each for each in ids if isinstance(each, int) and 0 <= each < words), None)
    model.module.generation_config = transformers.GenerationConfig(
        do_sample=True, top_k=0, max_length=context
    )
    with torch.random.fork_rng([model.device] if model.device.type != "cpu" else []):
        torch.manual_seed(seed)
        starts = torch.randint(words, (count, 1)) if lead is None else torch.full((count, 1), lead)
        batches = starts.to(model.device).split(max(model.room.tokens_to_write() // context, 1))
        with model.keeping(), progress.showing("writing text", [model], len(batches) * context):
            written = [
                model.module.generate(
                    input_ids=batch,
                    attention_mask=torch.ones_like(batch),
                    logits_processor=[partial(_vary, model)],
                )
                for batch in batches
            ]
    return [sequence for batch in written for sequence in batch.tolist()]


def _vary(model: StreamedModel, so_far: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Every other sequence goes on with any word at all, so that the subjects are many."""
    if scores.isnan().any():
        raise InvalidArgumentError(f"{str(model.folder)!r} gives NaN")
    if so_far.shape[1] == 1:
        scores[::2] = 0
    return scores
