"""The device, and the other processes when torchrun has started several."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from npga.errors import SetupError, TrainingError
from npga.machine import cpu_count


@contextmanager
def joined(choice: str) -> Iterator[torch.device]:
    """This process's device, within torchrun's process group if there is one."""
    if choice == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "is a CPU-only build"
        raise SetupError(f"--device cuda was asked for, but torch {torch.__version__} {cause}")
    device = torch.device("cpu")
    if choice != "cpu" and torch.cuda.is_available():
        ranks, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
        if ranks > gpus:
            raise SetupError(
                f"torchrun started {ranks} ranks on a machine with {gpus} GPU(s); "
                "lower --nproc-per-node, or give --device cpu"
            )
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False  # Or the export could not match onnxruntime.
    torch.set_num_threads(min(torch.get_num_threads(), cpu_count()))
    if "TORCHELASTIC_RUN_ID" not in os.environ or dist.is_initialized():
        yield device
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def has_bfloat16(device: torch.device) -> bool:
    """Whether bf16 is done in hardware. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def average(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one exchange."""
    if world_size() == 1:
        return
    tensors = list(tensors)
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors]) / world_size()
    dist.all_reduce(flat)
    for tensor, piece in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.data.copy_(piece.reshape(tensor.shape))


def agreed[T](value: T) -> T:
    """The first rank's value, so that clocks and rounding cannot lead the ranks apart."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def check_alike(tensors: Iterable[Tensor]) -> None:
    """Refuse to publish one rank's weights as everyone's if they have drifted apart."""
    if world_size() == 1:
        return
    low = torch.cat([tensor.detach().flatten() for tensor in tensors])
    high = low.clone()
    dist.all_reduce(low, dist.ReduceOp.MIN)
    dist.all_reduce(high, dist.ReduceOp.MAX)
    if not torch.equal(low, high):
        raise TrainingError("the ranks ended with different weights; run them on like machines")
