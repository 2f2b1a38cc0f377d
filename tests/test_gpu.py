"""These skip without a GPU."""

import numpy as np
import pytest
import torch

import npga
from npga.runtime import sessions
from npga.training.config import read_config
from npga.training.export.folder import export
from npga.training.guidance import GPGuidance
from npga.training.pipeline import train
from npga.training.run.context import Context
from tests import samples
from tests.recipes import CONV, DENSE

needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")


@needs_torch_cuda
@pytest.mark.parametrize("recipe", [CONV, DENSE], ids=["conv", "dense"])
def test_training_on_cuda_learns_and_exports(recipe):
    config = read_config(changes={"search": False, "recipe": recipe})
    folder = export(train(Context(samples.picture_set(), device=torch.device("cuda", 0)), config))
    assert folder.manifest.metrics["accuracy"] > 0.9


@needs_torch_cuda
def test_a_head_does_not_wait_for_the_gpu():
    head = GPGuidance(16, classes=3).cuda()
    codes, labels = torch.randn(64, 16, device="cuda"), torch.arange(64, device="cuda") % 3
    torch.cuda.set_sync_debug_mode("error")
    try:
        head(codes, labels).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert head.projection.grad.isfinite().all()


@pytest.mark.skipif(
    sessions.choose_provider("auto") != sessions.CUDA, reason="onnxruntime has no GPU"
)
def test_cuda_gives_the_cpus_float32_codes(store, images):
    gpu, cpu = (
        npga.load("shapes", models=store.root, device=d, precision="float32")
        for d in ("cuda", "cpu")
    )
    assert gpu.provider == sessions.CUDA
    np.testing.assert_allclose(gpu.encode(images), cpu.encode(images), atol=1e-4)
