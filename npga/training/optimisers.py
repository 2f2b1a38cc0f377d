"""One update from one minibatch: AdamW, or the paper's conjugate gradients."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch.optim.adamw import adamw

from npga.training.objective import Network

type Evaluate = Callable[[], Tensor]
"""Returns the minibatch's loss terms and leaves their gradient in the parameters."""


class AdamW:
    """AdamW on one cycle: a linear rise over the first 15% of the steps, then a linear fall.

    It calls torch's functional form, whose state is plain tensors that a checkpoint can hold,
    and which spares each run the seconds that torch.optim.AdamW spends importing the compiler.
    """

    def __init__(self, network: Network) -> None:
        self.recipe, self.paces = network.recipe, network.encoder.paces()
        self.parameters = dict(network.named_parameters())
        self.state: dict[str, Tensor] = {}
        for name, value in self.parameters.items():
            self.state[f"{name}.mean"] = torch.zeros_like(value)
            self.state[f"{name}.square"] = torch.zeros_like(value)
            self.state[f"{name}.steps"] = value.new_zeros(())

    def step(self, evaluate: Evaluate, progress: float) -> Tensor:
        losses = evaluate()
        rate = self.recipe.learning_rate * min(progress / 0.15, (1 - progress) / 0.85)
        by_pace: dict[float, dict[str, nn.Parameter]] = defaultdict(dict)
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                by_pace[self.paces.get(parameter, 1)][name] = parameter
        for pace, used in by_pace.items():
            self._update(used, pace * rate)
        return losses

    def _update(self, used: dict[str, nn.Parameter], rate: float) -> None:
        means, squares, steps = (
            [self.state[f"{name}.{kind}"] for name in used] for kind in ("mean", "square", "steps")
        )
        adamw(
            [p.data for p in used.values()],
            [p.grad for p in used.values() if p.grad is not None],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=rate,
            weight_decay=self.recipe.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class ConjugateGradients:
    """Three Polak-Ribiere iterations on each minibatch, whose noise `evaluate` holds fixed."""

    ITERATIONS = 3

    def __init__(self, network: nn.Module) -> None:
        self.parameters = list(network.parameters())
        self.state = {"length": torch.tensor(0.01)}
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
