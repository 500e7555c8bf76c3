"""The cases of cases/formulas.cpp under jax.jit, served as runner.h describes."""

import argparse
import ctypes
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf

Array = Any
Formula = Callable[..., Array]
Shapes = list[tuple[int, ...]]
Step = Callable[[], tuple[Array, ...]]


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jnp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def rms_norm(x: Array, weight: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-6) * weight


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    centered = x - x.mean(1, keepdims=True)
    return centered / jnp.sqrt(jnp.square(centered).mean(1, keepdims=True) + 1e-5) * weight + bias


def softmax(x: Array) -> Array:
    weights = jnp.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def swiglu(gate: Array, up: Array, residual: Array) -> Array:
    return gate * jax.nn.sigmoid(gate) * up + residual


def lstm_cell(gates: Array, cells: Array) -> Array:
    width = gates.shape[1] // 4
    enter, forget, value, leave = (gates[:, i * width : (i + 1) * width] for i in range(4))
    cell = jax.nn.sigmoid(forget) * cells[:, :width] + jax.nn.sigmoid(enter) * jnp.tanh(value)
    return jax.nn.sigmoid(leave) * jnp.tanh(cell)


def stencil(u: Array) -> Array:
    return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def distances(points: Array, centers: Array) -> Array:
    return jnp.square(points[:, None] - centers).sum(2)


def gravity(places: Array) -> Array:
    apart = places - places[:, None]
    inverse = jax.lax.rsqrt(jnp.square(apart).sum(2, keepdims=True) + 0.01)
    return (apart * (inverse * inverse * inverse)).sum(1)


def option_prices(a: Array, b: Array, c: Array) -> Array:
    def normal_cdf(x: Array) -> Array:
        return 0.5 * (1 + erf(x * 0.7071067812))

    spot, strike, years = a * 20 + 100, b * 20 + 100, c + 1.25
    spread = 0.3 * jnp.sqrt(years)
    d = (jnp.log(spot / strike) + 0.065 * years) / spread
    return spot * normal_cdf(d) - strike * jnp.exp(-0.02 * years) * normal_cdf(d - spread)


def log_likelihood(x: Array, mean: Array, log_scale: Array) -> Array:
    return (-0.5 * jnp.square((x - mean) * jnp.exp(-log_scale)) - log_scale - 0.9189385332).sum(1)


def adam(weight: Array, mean: Array, square: Array, grad: Array) -> tuple[Array, ...]:
    mean = mean * 0.9 + 0.1 * grad
    square = square * 0.999 + 0.001 * grad * grad
    return weight - 1e-3 * mean / (jnp.sqrt(square) + 1e-8), mean, square


MILLION, ROWS, ROW = (1000000,), (1024, 1024), (1024,)
FORMULAS: dict[str, tuple[Formula, Shapes]] = {
    "GELU": (gelu, [MILLION]),
    "RMS norm": (rms_norm, [ROWS, ROW]),
    "layer norm": (layer_norm, [ROWS, ROW, ROW]),
    "softmax": (softmax, [ROWS]),
    "SwiGLU": (swiglu, [ROWS] * 3),
    "LSTM cell": (lstm_cell, [(512, 2048)] * 2),
    "stencil": (stencil, [(1500, 1500)]),
    "distances": (distances, [(2000, 32), (100, 32)]),
    "gravity": (gravity, [(700, 3)]),
    "option prices": (option_prices, [MILLION] * 3),
    "log-likelihood": (log_likelihood, [ROWS, ROW, ROW]),
    "Adam": (adam, [MILLION] * 2),
}
BACKWARD = " with gradients"


def scramble(stream: int, count: int) -> Array:
    """The numbers of runner.cpp's function of this name."""
    bits = (np.arange(1, count + 1, dtype=np.uint64) + (stream << 40)) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits >> 40) * 2.0**-24


def nth_input(number: int, shape: tuple[int, ...]) -> Array:
    values = 2 * scramble(number, int(np.prod(shape))) - 1
    return jnp.asarray(values.astype(np.float32).reshape(shape))


def make_step(name: str, odd: bool) -> Step:
    formula, shapes = FORMULAS[name.removeprefix("formulas/").removesuffix(BACKWARD)]
    shapes = [tuple((n - n // 13) | 1 if odd and n > 16 else n for n in each) for each in shapes]
    inputs = [nth_input(number, shape) for number, shape in enumerate(shapes, 1)]
    if formula is adam:
        # Donated arguments are updated in place, as on the other sides.
        update = jax.jit(adam, donate_argnums=(0, 1, 2))
        state = (inputs[0], jnp.zeros_like(inputs[0]), jnp.zeros_like(inputs[0]))

        def step() -> tuple[Array, ...]:
            nonlocal state
            state = update(*state, inputs[1])
            return state

        return step

    def with_gradients(seed: Array, *arguments: Array) -> tuple[Array, ...]:
        value, pull_back = jax.vjp(formula, *arguments)
        return *pull_back(seed), value

    if name.endswith(BACKWARD):
        inputs.insert(0, nth_input(len(inputs) + 1, jax.eval_shape(formula, *inputs).shape))
        compiled = jax.jit(with_gradients)
    else:
        compiled = jax.jit(lambda *arguments: (formula(*arguments),))
    return lambda: compiled(*inputs)


def fingerprint(result: Array) -> str:
    values = np.asarray(result, dtype=np.float64).ravel()
    direction = (scramble(0, values.size) + 0.5) * (1 - 2 * (np.arange(values.size) % 2))
    return f"{values.size} {np.sqrt(np.square(values).sum())} {(values * direction).sum()}"


def median_seconds(step: Step, budget: float, least_samples: int) -> float:
    jax.block_until_ready(step())
    samples: list[float] = []
    while sum(samples) < budget or len(samples) < least_samples:
        start = time.perf_counter()
        for result in step():
            result.block_until_ready()
        samples.append(time.perf_counter() - start)
    return statistics.median_low(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--odd", action="store_true")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    # The client stops this process between its turns, so it could not notice the client's end.
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    # XLA starts a thread for each core that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    jax.config.update("jax_platforms", "cpu")

    for line in sys.stdin:
        command, _, argument = line.strip().partition(" ")
        if command == "setting":
            answer = f"version={jax.__version__}\tthreads={len(os.sched_getaffinity(0))}"
        elif command == "list":
            answer = "\t".join(f"formulas/{n}{form}" for n in FORMULAS for form in ("", BACKWARD))
        elif command == "prepare":
            step = make_step(argument, options.odd)
            answer = " ".join(["ok 4 1e-3 0 0", *map(fingerprint, step())])
        else:
            budget, least_samples = argument.split()
            answer = str(median_seconds(step, float(budget), int(least_samples)))
        print(answer, flush=True)


if __name__ == "__main__":
    main()
