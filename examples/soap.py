"""Trains a small model twice with a SOAP-style optimizer: with torch's QR, and with ours.

SOAP (arXiv:2409.11321) runs Adam in the eigenbases of each weight's gradient covariances, and keeps those
bases fresh by one step of power iteration and a QR. Run `python examples/soap.py --help`.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

import batched_qr

QR = Callable[[Tensor], tuple[Tensor, Tensor]]

AGREEMENT = 0.01  # the largest relative gap between two loss curves that agree
CHECKPOINTS = 10


class Soap(torch.optim.Optimizer):
    """For parameters of shape (…, m, n). Stacking layers of one shape makes their QRs one batched call."""

    def __init__(
        self,
        params: Iterable[Tensor],
        qr: QR = batched_qr.qr,
        lr: float = 3e-3,
        beta: float = 0.95,
        eps: float = 1e-8,
        refresh: int = 5,
    ) -> None:
        super().__init__(params, {"lr": lr, "beta": beta, "eps": eps, "refresh": refresh})
        self._qr = qr

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.sub_(self._direction(weight.grad, self.state[weight], group), alpha=group["lr"])

    def _direction(self, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        squares = grad @ grad.mT, grad.mT @ grad
        if not state:
            state.update(step=0, mean=torch.zeros_like(grad), variance=torch.zeros_like(grad))
            state["covariances"] = [torch.zeros_like(square) for square in squares]
            state["bases"] = [square.new_ones(square.shape[:-1]).diag_embed() for square in squares]
        state["step"] += 1
        fresh = 1 - group["beta"]
        for covariance, square in zip(state["covariances"], squares, strict=True):
            covariance.lerp_(square, fresh)

        left, right = state["bases"]
        mean = left.mT @ state["mean"].lerp_(grad, fresh) @ right
        variance = state["variance"].lerp_((left.mT @ grad @ right).square(), fresh)
        unbias = math.sqrt(1 - group["beta"] ** state["step"])
        direction = left @ (mean / (unbias * variance.sqrt() + group["eps"])) @ right.mT
        if state["step"] % group["refresh"] == 0:
            self._refresh(state)
        return direction

    def _refresh(self, state: dict[str, Any]) -> None:
        for side, (covariance, basis) in enumerate(zip(state["covariances"], state["bases"], strict=True)):
            product = covariance @ basis
            # The largest eigenvalues go first, and each direction takes its variances along.
            order = (basis * product).sum(-2, keepdim=True).argsort(descending=True)
            state["variance"] = state["variance"].take_along_dim(order if side else order.mT, side - 2)
            state["bases"][side] = self._qr(product.take_along_dim(order, -1))[0]


class Stopwatch:
    """A QR that adds up its own time. It waits for the device, which a real optimizer need not do."""

    def __init__(self, qr: QR) -> None:
        self._qr, self.seconds = qr, 0.0

    def __call__(self, a: Tensor) -> tuple[Tensor, Tensor]:
        began = _now(a.device)
        factors = self._qr(a)
        self.seconds += _now(a.device) - began
        return factors


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


@dataclass(frozen=True)
class Task:
    """A residual network learns to imitate a random one of its own kind, on badly scaled inputs."""

    device: torch.device
    layers: int
    width: int
    steps: int
    seed: int = 0


class Run(NamedTuple):
    losses: dict[int, float]  # on held-out data, by step
    qr_seconds: float
    seconds: float


def network(weights: Tensor, x: Tensor) -> Tensor:
    for weight in weights:
        x = x + torch.tanh(x @ weight) / math.sqrt(len(weights))
    return x


def train(task: Task, qr: QR) -> Run:
    rng = torch.Generator(task.device).manual_seed(task.seed)

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, task.width, generator=rng, device=task.device)

    teacher, student = normal(2, task.layers, task.width) / math.sqrt(task.width)
    scales = torch.logspace(0, -2, task.width, device=task.device)
    mixing = scales[:, None] * normal(task.width) / scales.norm()
    weights = student.clone().requires_grad_()

    def loss_on(x: Tensor) -> Tensor:
        return (network(weights, x) - network(teacher, x)).square().mean()

    qr(teacher)  # any compiling happens here, off the clock
    held_out, stopwatch, losses = normal(1024) @ mixing, Stopwatch(qr), {}
    optimizer = Soap([weights], stopwatch, lr=0.1 / math.sqrt(task.width))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, task.steps)
    began = _now(task.device)
    for step in range(1, task.steps + 1):
        optimizer.zero_grad()
        loss_on(normal(2 * task.width) @ mixing).backward()
        optimizer.step()
        schedule.step()
        if step * CHECKPOINTS % task.steps < CHECKPOINTS:
            with torch.no_grad():
                losses[step] = loss_on(held_out).item()
    return Run(losses, stopwatch.seconds, _now(task.device) - began)


def compare(task: Task, qr: QR = batched_qr.qr) -> bool:
    """Print both runs side by side, and return whether their losses agree."""
    theirs, ours = train(task, torch.linalg.qr), train(task, qr)
    name = torch.cuda.get_device_name(task.device) if task.device.type == "cuda" else "the CPU"
    print(f"{task.layers} layers of {task.width} x {task.width}, on {name}")
    print(f"{'loss at step':<14}{'torch':>12}{'batched_qr':>12}{'gap':>9}")
    gaps = {step: ours.losses[step] / loss - 1 for step, loss in theirs.losses.items()}
    for step, gap in gaps.items():
        print(f"{step:<14}{theirs.losses[step]:12.5f}{ours.losses[step]:12.5f}{gap:+9.2%}")
    print(f"{'seconds in QR':<14}{theirs.qr_seconds:12.3f}{ours.qr_seconds:12.3f}")
    print(f"{'seconds in all':<14}{theirs.seconds:12.3f}{ours.seconds:12.3f}")
    agree = all(abs(gap) <= AGREEMENT for gap in gaps.values())
    print(f"The loss curves {'agree' if agree else 'do not agree'} within {AGREEMENT:.0%}.")
    return agree


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def main(arguments: list[str] | None = None) -> int:
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if has_gpu else "cpu")
    parser.add_argument("--layers", type=_count, help="24 on a GPU, 4 on a CPU")
    parser.add_argument("--width", type=_count, help="192 on a GPU, 48 on a CPU")
    parser.add_argument("--steps", type=_count, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not has_gpu:
        parser.error("PyTorch finds no CUDA device here. Use --device cpu.")
    layers, width = (24, 192) if options.device == "cuda" else (4, 48)
    sizes = options.layers or layers, options.width or width, options.steps
    return 0 if compare(Task(torch.device(options.device), *sizes, options.seed)) else 1


if __name__ == "__main__":
    sys.exit(main())
