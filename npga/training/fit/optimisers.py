"""One update from one minibatch: AdamW, or the paper's conjugate gradients."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from npga.training.method.objective import Network

type Evaluate = Callable[[], Tensor]
"""Returns the minibatch's loss terms and leaves their gradient in the parameters."""

_RISE = 0.15


class OneCycle:
    """AdamW, at a rate that rises linearly over the first steps and then falls linearly."""

    def __init__(self, network: Network) -> None:
        recipe, rates = network.recipe, network.encoder.rates()
        groups = defaultdict(list)
        for parameter in network.parameters():
            groups[recipe.learning_rate * rates.get(parameter, 1)].append(parameter)
        self.adamw = torch.optim.AdamW(
            [{"params": group, "peak": peak} for peak, group in groups.items()],
            betas=(0.9, 0.99),
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.state: dict[str, Tensor] = {}
        """AdamW's own tensors, by the names that checkpoints give them."""
        for name, value in network.named_parameters():
            mean, square, steps = (
                torch.zeros_like(value),
                torch.zeros_like(value),
                value.new_zeros(()),
            )
            self.adamw.state[value] = {"exp_avg": mean, "exp_avg_sq": square, "step": steps}
            self.state |= {f"{name}.mean": mean, f"{name}.square": square, f"{name}.steps": steps}

    def step(self, evaluate: Evaluate, progress: float) -> Tensor:
        losses = evaluate()
        for group in self.adamw.param_groups:
            group["lr"] = group["peak"] * min(progress / _RISE, (1 - progress) / (1 - _RISE))
        self.adamw.step()
        return losses


class ConjugateGradients:
    """Three Polak-Ribiere iterations on each minibatch, whose noise `evaluate` holds fixed."""

    ITERATIONS = 3

    def __init__(self, network: Network) -> None:
        self.parameters = list(network.parameters())
        self.state = {"length": torch.tensor(network.recipe.learning_rate)}
        """How far the last line search moved, which is where the next one starts."""

    def step(self, evaluate: Evaluate, progress: float) -> Tensor:  # noqa: ARG002
        first = losses = evaluate()
        gradient = self._gradient()
        direction = -gradient
        for _ in range(self.ITERATIONS):
            losses = self._search(evaluate, direction / direction.norm(), losses, gradient)
            previous, gradient = gradient, self._gradient()
            turn = (gradient @ (gradient - previous) / (previous @ previous)).clamp(min=0)
            direction = turn * direction - gradient
            if not direction @ gradient < 0:
                direction = -gradient
        return first

    def _search(self, evaluate: Evaluate, unit: Tensor, start: Tensor, gradient: Tensor) -> Tensor:
        """Move along `unit` to a point that meets the Wolfe conditions, by secant steps."""
        slope, at, length = float(gradient @ unit), 0.0, float(self.state["length"])
        if not slope < 0:
            return start
        for _ in range(6):
            self._move(unit, length - at)
            at, losses = length, evaluate()
            new_slope = float(self._gradient() @ unit)
            lower = float(losses.sum() - start.sum()) <= 1e-4 * at * slope
            if lower and abs(new_slope) <= -0.5 * slope:
                break
            secant = at * slope / (slope - new_slope) if new_slope > slope else math.inf
            length = min(max(secant, at / 10), 3 * at if lower else at / 2)
        self.state["length"].fill_(at)
        if lower:
            return losses
        self._move(unit, -at)
        return evaluate()

    def _gradient(self) -> Tensor:
        grads = (torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters)
        return parameters_to_vector(grad.contiguous() for grad in grads)

    def _move(self, unit: Tensor, length: float) -> None:
        pieces = unit.split([p.numel() for p in self.parameters])
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.data.add_(piece.reshape(parameter.shape), alpha=length)
