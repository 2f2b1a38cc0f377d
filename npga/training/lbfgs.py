"""Preconditioned L-BFGS for the readouts' convex losses."""

from collections import deque
from collections.abc import Callable

from torch import Tensor


def minimise(
    loss: Callable[[Tensor], tuple[float, Tensor]],
    point: Tensor,
    preconditioner: Tensor,
    iterations: int = 100,
    tolerance: float = 2e-4,
) -> Tensor:
    """Descend from `point`. `preconditioner` is a guess at the inverse Hessian's diagonal."""
    value, gradient = loss(point)
    memory: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=8)
    scale = 1.0
    for _ in range(iterations):
        direction, shares = -gradient, []
        for step, change, curvature in reversed(memory):
            shares.append(_dot(step, direction) / curvature)
            direction.sub_(change, alpha=shares[-1])
        direction *= scale * preconditioner
        for (step, change, curvature), share in zip(memory, reversed(shares), strict=True):
            direction.add_(step, alpha=share - _dot(change, direction) / curvature)

        if -_dot(gradient, direction) <= tolerance * value:
            break
        for _ in range(20):
            new_value, new_gradient = loss(point + direction)
            if new_value <= value + 1e-4 * _dot(gradient, direction):
                break
            direction /= 3
        else:
            break
        change = new_gradient - gradient
        if (curvature := _dot(direction, change)) > 0:
            memory.append((direction, change, curvature))
            scale = curvature / _dot(change, preconditioner * change)
        point, value, gradient = point + direction, new_value, new_gradient
    return point


def _dot(a: Tensor, b: Tensor) -> float:
    return float(a.flatten() @ b.flatten())
