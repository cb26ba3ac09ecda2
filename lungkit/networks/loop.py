"""The training loop that all networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm.auto import trange


def get_training_device() -> torch.device:
    """Return the machine's GPU if it has one, else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context for the forward pass that computes in bfloat16, if `device` does natively.

    That is about twice as fast. bfloat16 has the range of float32, so the loss needs no scaling.
    """
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16, enabled=is_native)
    # Older releases of torch do not have get_capabilities.
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    is_native = device.type == "cpu" and bool(capabilities.get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=is_native)


def train_network(
    network: nn.Module,
    compute_loss: Callable[[], Tensor],
    *,
    steps: int,
    learning_rate: float,
    weight_decay: float = 0.05,
) -> None:
    """Train `network` in place with AdamW and a one-cycle schedule, showing progress.

    `compute_loss` draws a new batch and returns the network's loss on it.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}.")
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, total_steps=steps, pct_start=0.15
    )
    network.train()
    with trange(steps, desc="Training", unit="step", mininterval=1) as progress:
        for step in progress:
            loss = compute_loss()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            if step % 50 == 0:  # loss.item() synchronizes with the GPU.
                progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
    network.eval()
