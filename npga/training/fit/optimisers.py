"""One update from one minibatch: AdamW, or the paper's conjugate gradients."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.optim.adamw import adamw

from npga.training.method.objective import Network

type Evaluate = Callable[[], Tensor]
"""Returns the minibatch's loss terms and leaves their gradient in the parameters."""

_RISE = 0.15


class OneCycle:
    """AdamW, at a rate that rises linearly over the first steps and then falls linearly.

    It is torch's function and not its class, which takes seconds to import the compiler.
    """

    def __init__(self, network: Network) -> None:
        recipe, rates = network.recipe, network.encoder.rates()
        self._decay = recipe.weight_decay
        self._by_peak: dict[float, dict[str, Tensor]] = defaultdict(dict)
        self.state: dict[str, Tensor] = {}
        """By the names that checkpoints give them."""
        for name, value in network.named_parameters():
            self._by_peak[recipe.learning_rate * rates.get(value, 1)][name] = value
            self.state[f"{name}.mean"] = torch.zeros_like(value)
            self.state[f"{name}.square"] = torch.zeros_like(value)
            self.state[f"{name}.steps"] = value.new_zeros(())

    def step(self, evaluate: Evaluate, progress: float) -> Tensor:
        losses = evaluate()
        share = min(progress / _RISE, (1 - progress) / (1 - _RISE))
        with torch.no_grad():
            for peak, parameters in self._by_peak.items():
                self._update(parameters, peak * share)
        return losses

    def _update(self, parameters: dict[str, Tensor], rate: float) -> None:
        grads = {name: value.grad for name, value in parameters.items() if value.grad is not None}
        adamw(
            params=[parameters[name] for name in grads],
            grads=list(grads.values()),
            exp_avgs=[self.state[f"{name}.mean"] for name in grads],
            exp_avg_sqs=[self.state[f"{name}.square"] for name in grads],
            max_exp_avg_sqs=[],
            state_steps=[self.state[f"{name}.steps"] for name in grads],
            lr=rate,
            beta1=0.9,
            beta2=0.99,
            eps=1e-8,
            weight_decay=self._decay,
            fused=True,
            amsgrad=False,
            maximize=False,
        )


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
