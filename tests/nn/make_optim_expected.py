"""Prints optim_expected.inc: where PyTorch's optimisers and schedules stand after 20 steps.

python tests/nn/make_optim_expected.py > tests/nn/optim_expected.inc
"""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import optim
from torch.optim import lr_scheduler

STEPS = 20

OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], optim.Optimizer]] = {
    "sgd": partial(optim.SGD, lr=0.1),
    "momentum": partial(optim.SGD, lr=0.05, momentum=0.9, dampening=0.2, weight_decay=0.1),
    "nesterov": partial(optim.SGD, lr=0.05, momentum=0.8, nesterov=True),
    "adagrad": optim.Adagrad,
    "adagrad_decay": partial(
        optim.Adagrad, lr=0.3, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5
    ),
    "rmsprop": optim.RMSprop,
    "rmsprop_momentum": partial(optim.RMSprop, weight_decay=0.1, momentum=0.5),
    "rmsprop_centered": partial(optim.RMSprop, alpha=0.9, eps=0.01, momentum=0.5, centered=True),
    "adadelta": optim.Adadelta,
    "adadelta_decay": partial(optim.Adadelta, lr=0.5, rho=0.8, eps=0.01, weight_decay=0.1),
    "adam": optim.Adam,
    "amsgrad": partial(
        optim.Adam, lr=0.1, betas=(0.8, 0.5), eps=0.01, weight_decay=0.1, amsgrad=True
    ),
    "adamw": partial(optim.AdamW, lr=0.1),
}

SCHEDULES: dict[str, Callable[[optim.Optimizer], lr_scheduler.LRScheduler]] = {
    "step": partial(lr_scheduler.StepLR, step_size=6, gamma=0.5),
    "linear": lr_scheduler.LinearLR,
    "cosine": partial(lr_scheduler.CosineAnnealingLR, T_max=16, eta_min=0.01),
}


def descend(optimizer_name: str, schedule_name: str | None = None) -> Iterable[float]:
    """The same problem as `descend` in optim.cpp."""
    x = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64, requires_grad=True)
    optimizer = OPTIMIZERS[optimizer_name]([x])
    schedule = SCHEDULES[schedule_name](optimizer) if schedule_name else None
    for step in range(STEPS):
        x.grad = x.detach() + torch.sin(x.detach() + step)
        optimizer.step()
        if schedule:
            schedule.step()
    return map(float, x.detach())


def main() -> None:
    print(f"// Made by make_optim_expected.py with PyTorch {torch.__version__.split('+')[0]}.")
    rows = {name: descend(name) for name in OPTIMIZERS}
    rows |= {name: descend("sgd", name) for name in SCHEDULES}
    for name, values in rows.items():
        print(f'{{"{name}", {{{", ".join(map(repr, values))}}}}},')


if __name__ == "__main__":
    main()
