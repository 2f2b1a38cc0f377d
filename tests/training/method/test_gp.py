import math

import gpytorch
import pytest
import torch

from npga.training.guidance import GPGuidance
from npga.training.method import kernels
from npga.training.method.gp import gp_loss

NOISE = 0.05


def problem(rows=12, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    latent = torch.randn(rows, 3, generator=generator, dtype=dtype, requires_grad=True)
    return latent, torch.randn(rows, 4, generator=generator, dtype=dtype)


def reference_kernel(name):
    kernel = {
        "rbf": gpytorch.kernels.RBFKernel,
        "linear": gpytorch.kernels.LinearKernel,
        "periodic": gpytorch.kernels.PeriodicKernel,
    }[name]().double()
    settings = {
        "rbf": {"lengthscale": 1},
        "linear": {"variance": 1},
        "periodic": {"lengthscale": 1, "period_length": math.tau},
    }
    for setting, value in settings[name].items():
        setattr(kernel, setting, torch.tensor(value, dtype=torch.float64))
    return kernel


@pytest.mark.parametrize("name", kernels.KERNELS)
def test_value_and_gradient_match_gpytorch(name):
    latent, targets = problem(60)
    covariance = (
        kernels.arcsine(latent) if name == "arcsine" else reference_kernel(name)(latent).to_dense()
    )
    normal = gpytorch.distributions.MultivariateNormal(
        torch.zeros(60).double(), covariance + NOISE * torch.eye(60).double()
    )
    with gpytorch.settings.fast_computations(False, False, False):
        expected = -2 * normal.log_prob(targets.T).mean() - 60 * math.log(math.tau)
    ours = gp_loss(latent, targets, kernels.KERNELS[name], NOISE)
    torch.testing.assert_close(ours, expected, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(ours, latent),
        torch.autograd.grad(expected, latent),
        rtol=1e-5,
        atol=1e-5,
    )


def test_the_arcsine_kernel_is_a_wide_layer_of_erf_units():
    latent, _ = problem(5)
    weights = torch.randn(4, 400_000, generator=torch.Generator().manual_seed(1)).double()
    units = torch.erf(latent @ weights[1:] + weights[0])
    torch.testing.assert_close(
        kernels.arcsine(latent), units @ units.T / 400_000, atol=5e-3, rtol=0
    )


@pytest.mark.parametrize("name", kernels.KERNELS)
def test_gradcheck_with_a_missing_target(name):
    latent, targets = problem()
    targets[3, 1] = torch.nan
    assert torch.autograd.gradcheck(
        lambda x: gp_loss(x, targets, kernels.KERNELS[name], NOISE), latent
    )


def test_a_row_without_a_target_is_left_out_exactly():
    latent, targets = problem()
    targets[8:] = torch.nan
    loss = gp_loss(latent, targets, kernels.rbf, NOISE)
    torch.testing.assert_close(loss, gp_loss(latent[:8], targets[:8], kernels.rbf, NOISE))
    assert not torch.autograd.grad(loss, latent)[0][8:].any()


@pytest.mark.parametrize("name", kernels.KERNELS)
@pytest.mark.parametrize(
    "case", ["duplicates", "one class", "one row", "no labels", "huge", "bf16"]
)
def test_awkward_batches_give_finite_losses_and_gradients(name, case):
    codes, labels = (
        torch.randn(200, 8, generator=torch.Generator().manual_seed(0)),
        torch.arange(200) % 3,
    )
    codes, labels = {
        "duplicates": (codes[:2].repeat(100, 1), labels),
        "one class": (codes, labels * 0),
        "one row": (codes[:1], labels[:1]),
        "no labels": (codes, labels * 0 - 1),
        "huge": (codes[:2].repeat(100, 1) * 1e5, labels),
        "bf16": (codes.bfloat16(), labels),
    }[case]
    codes.requires_grad_()
    with torch.autocast("cpu", enabled=case == "bf16"):
        loss = GPGuidance(8, classes=3, kernel=name, noise=1e-6)(codes, labels)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert codes.grad.isfinite().all()


def test_angles_a_period_apart_are_one_target():
    guidance, codes, angles = GPGuidance(8, period=360), torch.randn(20, 8), torch.rand(20) * 360
    torch.testing.assert_close(
        guidance(codes, angles), guidance(codes, angles - 360), rtol=1e-3, atol=1e-3
    )
