"""How one model's answers differ from another's, token by token."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

_VALUES_AT_ONCE = 1 << 22

# Neighbouring tokens move together, so the standard error is that of the means of such runs.
_TOKENS_OF_A_RUN = 64
_LEAST_RUNS = 16


class Scores:
    """The first model is the original."""

    def __init__(self, models: int) -> None:
        self._divergences: list[list[torch.Tensor]] = [[] for _ in range(models)]
        self._agreements = [0] * models
        self._surprises = [0.0] * models
        self._predictions = 0

    def add(self, batch: torch.Tensor, logits: Sequence[torch.Tensor]) -> None:
        """A sequence's last token has an answer to compare, but no next one to be surprised by."""
        step = max(_VALUES_AT_ONCE // logits[0].shape[-1], 1)
        for row, tokens in enumerate(batch.to(logits[0].device)):
            self._predictions += len(tokens) - 1
            for first in range(0, len(tokens), step):
                answers = [
                    each[row, first : first + step].float().log_softmax(-1) for each in logits
                ]
                self._compare(answers, tokens[first + 1 : first + step + 1])

    def perplexity(self, model: int) -> float:
        return math.exp(min(self._surprises[model] / self._predictions, 700))

    def figures(self, model: int) -> dict[str, Any]:
        divergences = torch.cat(self._divergences[model]).double().numpy()
        count = len(divergences)
        runs = np.array_split(divergences, max(count // _TOKENS_OF_A_RUN, min(count, _LEAST_RUNS)))
        means = [run.mean() for run in runs]
        return {
            "kl": float(divergences.mean()),
            "kl_standard_error": float(np.std(means, ddof=1) / math.sqrt(len(means))),
            "kl_p99": float(np.percentile(divergences, 99)),
            "top1_agreement": self._agreements[model] / count,
            "perplexity": self.perplexity(model),
            "original_perplexity": self.perplexity(0),
        }

    def _compare(self, answers: Sequence[torch.Tensor], following: torch.Tensor) -> None:
        want = answers[0]
        chances, top = want.exp(), want.argmax(-1)
        for model, got in enumerate(answers):
            self._surprises[model] -= float(got.gather(1, following[:, None]).sum())
            if model > 0:
                terms = torch.where(chances == 0, 0, chances * (want - got))
                self._divergences[model].append(terms.sum(-1).clamp_min(0).cpu())
                self._agreements[model] += int((got.argmax(-1) == top).sum())
