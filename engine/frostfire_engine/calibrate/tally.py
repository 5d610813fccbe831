"""How much rounding a matrix moves the model's output, and the column scaling that makes it least.

Rounding adds noise to each weight. That noise meets a vector along the row (the input; for a down row, the gradient at
the output) and a factor for the row (its gradient; for a down row, its firing). With gradients drawn from the output's
Fisher information, half the mean square of that product is the KL that the noise causes.
"""

from collections.abc import Sequence

import torch

FLOOR = 1e-3  # of the mean energy: no column is given up because the fitted text happened not to use it
MEAN_SHARE = 0.25  # a bias undoes the weights' error at the mean input, but not the rounding of the input itself


class Tally:
    def __init__(self, width: int, place: torch.device) -> None:
        self._weight = 1e-30
        self._sums, self._squares, self._columns = torch.zeros(3, width, dtype=torch.float64, device=place)

    def add(self, rows: torch.Tensor, vectors: torch.Tensor, squared_factors: torch.Tensor) -> None:
        """For rows [n, width] that met vectors [tokens, width] with factors [tokens, n]."""
        energy = rows.square()
        stakes = squared_factors @ energy.mean(1)
        self._weight += stakes.sum().item()
        self._sums += stakes @ vectors
        self._squares += stakes @ vectors.square()
        self._columns += squared_factors.sum(0) @ energy

    @property
    def mean(self) -> torch.Tensor:
        return self._sums / self._weight

    def sensitivity(self, smoothing: torch.Tensor, centred: bool, tokens: int) -> float:
        """KL per unit of squared error, relative to the rows' mean square."""
        inputs = self._energy(0 if centred else 1) / self._weight / smoothing.square()
        return (inputs.sum() * (self._columns * smoothing.square()).mean()).item() / (2 * tokens)

    def _energy(self, mean_share: float) -> torch.Tensor:
        return self._squares - (1 - mean_share) * self._sums * self.mean

    @staticmethod
    def smoothing(tallies: Sequence["Tally"], centred: bool) -> torch.Tensor:
        """What to multiply the columns by, for matrices that share their input."""
        inputs = _floored(torch.stack([tally._energy(MEAN_SHARE if centred else 1) for tally in tallies]).sum(0))
        return (inputs / _floored(torch.stack([tally._columns for tally in tallies]).sum(0))) ** 0.25


def _floored(energy: torch.Tensor) -> torch.Tensor:
    return energy.clamp_min(0) / energy.mean().clamp_min(1e-300) + FLOOR
