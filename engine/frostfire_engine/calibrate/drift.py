"""KL from the source model, estimated without keeping the source or all of its logits.

Each position keeps a priority sample of the vocabulary: every likely token, and some of the rest with weights that make
up for those left out. The estimate is unbiased, which the likeliest tokens alone would not be.
"""

from dataclasses import dataclass

import numpy as np
import torch

SAMPLED_TOKENS = 256


@dataclass(frozen=True)
class Expectations:
    """Each is [positions, sampled tokens]."""

    tokens: np.ndarray
    log_probabilities: np.ndarray
    weights: np.ndarray

    def total_kl(self, first: int, logits: np.ndarray) -> float:
        """Summed over the positions from `first` on that `logits` has rows for."""
        rows = slice(first, first + len(logits))
        peak = logits.max(-1, keepdims=True)
        normaliser = peak + np.log(np.exp(logits - peak).sum(-1, keepdims=True))
        log_ratios = np.take_along_axis(logits, self.tokens[rows], -1) - normaliser - self.log_probabilities[rows]
        return float((self.weights[rows] * (np.expm1(log_ratios, dtype=np.float64) - log_ratios)).sum())


def sample(logits: torch.Tensor, random: torch.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of Expectations for these positions."""
    log_probabilities = logits.cpu().log_softmax(-1)
    priorities = log_probabilities.exp().div_(1 - torch.rand(logits.shape, generator=random))
    best, tokens = priorities.topk(min(SAMPLED_TOKENS + 1, logits.shape[-1]))
    kept = log_probabilities.gather(-1, tokens[:, :-1])
    return tokens[:, :-1].int().numpy(), kept.numpy(), kept.exp().maximum(best[:, -1:]).numpy()
