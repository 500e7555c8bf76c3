"""Prints optim_expected.inc: what PyTorch's optimisers and schedules do in 20 steps.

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

METRICS = [5, 4, 4, 4, 3.9, 3.9, 6, 6, 6, 2, 2, 2, 2, 2, 7, 7, 7, 7, 7, 1]

Schedules = list[lr_scheduler.LRScheduler]

SCHEDULES: dict[str, Callable[[optim.Optimizer], Schedules]] = {
    "step": lambda o: [lr_scheduler.StepLR(o, 6, 0.5)],
    "multi_step": lambda o: [lr_scheduler.MultiStepLR(o, [12, 3, 12], 0.5)],
    "exponential": lambda o: [lr_scheduler.ExponentialLR(o, 0.9)],
    "linear": lambda o: [lr_scheduler.LinearLR(o)],
    "cosine": lambda o: [lr_scheduler.CosineAnnealingLR(o, 16, 0.01)],
    "restarts": lambda o: [lr_scheduler.CosineAnnealingWarmRestarts(o, 6)],
    "longer_restarts": lambda o: [lr_scheduler.CosineAnnealingWarmRestarts(o, 3, 2, 0.01)],
    "one_cycle": lambda o: [lr_scheduler.OneCycleLR(o, 0.5, STEPS)],
    "three_phases": lambda o: [
        lr_scheduler.OneCycleLR(
            o, 0.5, epochs=3, steps_per_epoch=7, anneal_strategy="linear", three_phase=True
        )
    ],
    "sequential": lambda o: [
        lr_scheduler.SequentialLR(
            o,
            [
                lr_scheduler.LinearLR(o, 0.01),
                lr_scheduler.CosineAnnealingLR(o, 10, 0.02),
                lr_scheduler.ExponentialLR(o, 0.5),
            ],
            [5, 14],
        )
    ],
    "plateau": lambda o: [lr_scheduler.ReduceLROnPlateau(o, patience=1)],
    "plateau_max": lambda o: [lr_scheduler.ReduceLROnPlateau(o, "max", 0.5, 1, 1, "abs", 2, 0.01)],
    "warm_up_and_step": lambda o: [lr_scheduler.LinearLR(o, 0.01), lr_scheduler.StepLR(o, 6, 0.5)],
    "decay_and_plateau": lambda o: [
        lr_scheduler.ExponentialLR(o, 0.9),
        lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=1, min_lr=0.004),
    ],
}


def descend(name: str) -> Iterable[float]:
    """The same problem as `descend` in optim.cpp."""
    x = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64, requires_grad=True)
    optimizer = OPTIMIZERS[name]([x])
    for step in range(STEPS):
        x.grad = x.detach() + torch.sin(x.detach() + step)
        optimizer.step()
    return map(float, x.detach())


def follow(name: str, option: str) -> Iterable[float]:
    """An option's value at each step, as `follow` in schedules.cpp gives it."""
    optimizer = optim.SGD([torch.ones(1)], lr=0.1)
    schedules = SCHEDULES[name](optimizer)
    for metric in METRICS:
        yield float(f"{optimizer.param_groups[0][option]:.13g}")
        optimizer.step()
        for schedule in schedules:
            if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                schedule.step(metric)
            else:
                schedule.step()


def main() -> None:
    print(f"// Made by make_optim_expected.py with PyTorch {torch.__version__.split('+')[0]}.")
    rows = {name: descend(name) for name in OPTIMIZERS}
    rows |= {name: follow(name, "lr") for name in SCHEDULES}
    rows |= {f"{name}_momentum": follow(name, "momentum") for name in ("one_cycle", "three_phases")}
    for name, values in rows.items():
        print(f'{{"{name}", {{{", ".join(map(repr, values))}}}}},')


if __name__ == "__main__":
    main()
