"""The cases of bench/cases in PyTorch from Python, with the same inputs in the same order."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Step = Callable[[], Tensor]
Layer = Callable[[Tensor], Tensor]
Sizes = tuple[int, ...]


def scramble(stream: int, count: int) -> Tensor:
    """The harness's SplitMix64, in int64 arithmetic, which wraps as uint64 does."""

    def shifted(bits: Tensor, places: int) -> Tensor:
        return (bits >> places) & ((1 << (64 - places)) - 1)

    bits = (torch.arange(count) + ((stream << 40) + 1)) * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return shifted(bits, 40).double() * 2.0**-24


class Maker:
    """Makes one case's inputs and layers, and keeps its parameters for the optimiser."""

    def __init__(self) -> None:
        self.made = 0
        self.parameters: list[Tensor] = []

    def units(self, shape: Sizes) -> Tensor:
        self.made += 1
        return scramble(self.made, math.prod(shape)).reshape(shape)

    def input(self, shape: Sizes, scale: float = 1) -> Tensor:
        return ((2 * self.units(shape) - 1) * scale).float()

    def indices(self, shape: Sizes, limit: int) -> Tensor:
        return (self.units(shape) * limit).long()

    def keep(self, values: Tensor) -> Tensor:
        self.parameters.append(values.requires_grad_())
        return values

    def parameter(self, *shape: int) -> Tensor:
        return self.keep(self.input(shape, shape[-1] ** -0.5))

    def small(self, size: int, centre: float = 0) -> Tensor:
        return self.input((size,), 0.1) + centre

    def linear(self, size: int, out: int) -> Layer:
        weight, bias = self.parameter(out, size), self.keep(self.small(out))
        return lambda x: functional.linear(x, weight, bias)

    def conv(self, size: int, out: int, k: int, stride: int, padding: int, biased: bool) -> Layer:
        weight = self.keep(self.input((out, size, k, k), (size * k * k) ** -0.5))
        bias = self.keep(self.small(out)) if biased else None
        return lambda x: torch.conv2d(x, weight, bias, stride, padding)

    def conv_and_norm(self, size: int, out: int, k: int, stride: int) -> Layer:
        conv = self.conv(size, out, k, stride, k // 2, biased=False)
        weight, bias = self.keep(self.small(out, 1)), self.keep(self.small(out))
        mean, var = self.small(out), self.small(out, 1)
        return lambda x: functional.batch_norm(conv(x), mean, var, weight, bias, training=True)

    def residual_block(self, size: int, out: int, stride: int) -> Layer:
        first, second = self.conv_and_norm(size, out, 3, stride), self.conv_and_norm(out, out, 3, 1)
        shortcut = (lambda x: x) if size == out else self.conv_and_norm(size, out, 1, stride)
        return lambda x: (second(first(x).relu()) + shortcut(x)).relu()

    def layer_norm(self, width: int) -> Layer:
        weight, bias = self.keep(self.small(width, 1)), self.keep(self.small(width))
        return lambda x: torch.layer_norm(x, (width,), weight, bias)

    def transformer_block(self, width: int, heads: int) -> Layer:
        norm1, qkv = self.layer_norm(width), self.linear(width, 3 * width)
        merge, norm2 = self.linear(width, width), self.layer_norm(width)
        up, down = self.linear(width, 4 * width), self.linear(4 * width, width)

        def block(x: Tensor) -> Tensor:
            q, k, v = (
                part.unflatten(2, (heads, -1)).transpose(1, 2) for part in qkv(norm1(x)).chunk(3, 2)
            )
            attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            y = x + merge(attended.transpose(1, 2).flatten(2))
            return y + down(functional.gelu(up(norm2(y))))

        return block

    def training_step(self, logits: Step, targets: Tensor, adamw: bool = False) -> Step:
        """It returns the first parameter's gradient. The optimisers are PyTorch's fused ones."""
        optimizer = (
            torch.optim.AdamW(self.parameters, fused=True)
            if adamw
            else torch.optim.SGD(self.parameters, lr=0.01, fused=True)
        )

        def step() -> Any:
            optimizer.zero_grad()
            functional.cross_entropy(logits(), targets).backward()
            optimizer.step()
            return self.parameters[0].grad

        return step


def classifier(batch: int, widths: Sizes, make: Maker) -> Step:
    x, y = make.input((batch, widths[0])), make.indices((batch,), widths[-1])
    first, *rest = (
        (make.parameter(widths[i], widths[i - 1]), make.parameter(widths[i]))
        for i in range(1, len(widths))
    )

    def logits() -> Tensor:
        h = functional.linear(x, *first)
        for layer in rest:
            h = functional.linear(h.relu(), *layer)
        return h

    return make.training_step(logits, y)


def rnn(make: Maker) -> Step:
    steps, batch, symbols, hidden = 32, 256, 28, 64
    x, y = make.input((steps, batch, symbols)), make.indices((steps * batch,), symbols)
    start = make.input((batch, hidden))
    w_in, w_state = make.parameter(symbols, hidden), make.parameter(hidden, hidden)
    bias = make.parameter(hidden)
    w_out, bias_out = make.parameter(symbols, hidden), make.parameter(symbols)

    def logits() -> Tensor:
        states, h = [], start
        for t in range(steps):
            h = torch.tanh(x[t] @ w_in + h @ w_state + bias)
            states.append(h)
        return functional.linear(torch.cat(states), w_out, bias_out)

    return make.training_step(logits, y)


def chain(make: Maker) -> Step:
    x, scale = make.parameter(16), make.input((16,), 0.002) + 1

    def step() -> Any:
        y = x
        for _ in range(250):
            y = y * scale + 0.001
        y.sum().backward()
        return x.grad

    return step


def lenet(make: Maker) -> Step:
    conv1, conv2 = make.conv(1, 6, 5, 1, 2, biased=True), make.conv(6, 16, 5, 1, 0, biased=True)
    fc1, fc2, fc3 = make.linear(400, 120), make.linear(120, 84), make.linear(84, 10)
    images = make.input((128, 1, 28, 28))

    def logits() -> Tensor:
        x = torch.max_pool2d(conv2(torch.max_pool2d(conv1(images).relu(), 2)).relu(), 2)
        return fc3(fc2(fc1(x.flatten(1)).relu()).relu())

    return make.training_step(logits, make.indices((128,), 10))


def resnet(make: Maker) -> Step:
    stem = make.conv_and_norm(3, 16, 3, 1)
    blocks = [make.residual_block(*sizes) for sizes in ((16, 16, 1), (16, 32, 2), (32, 64, 2))]
    head = make.linear(64, 10)
    images = make.input((32, 3, 32, 32))

    def logits() -> Tensor:
        x = stem(images).relu()
        for block in blocks:
            x = block(x)
        return head(functional.adaptive_avg_pool2d(x, 1).flatten(1))

    return make.training_step(logits, make.indices((32,), 10))


def gpt(make: Maker) -> Step:
    batch, length, width, vocabulary = 12, 64, 128, 256
    tokens = make.keep(make.input((vocabulary, width), 0.1))
    positions = make.keep(make.input((length, width), 0.1))
    blocks = [make.transformer_block(width, 4) for _ in range(4)]
    norm = make.layer_norm(width)
    ids = make.indices((batch, length), vocabulary)

    def logits() -> Tensor:
        x = torch.embedding(tokens, ids) + positions
        for block in blocks:
            x = block(x)
        return functional.linear(norm(x), tokens).flatten(0, 1)

    return make.training_step(logits, make.indices((batch * length,), vocabulary), adamw=True)


def on(op: Callable[..., Tensor], *shapes: Sizes) -> Callable[[Maker], Step]:
    return lambda make: partial(op, *(make.input(shape) for shape in shapes))


def select(dim: int, make: Maker) -> Step:
    return partial(torch.index_select, make.input(SQUARE), dim, make.indices((2048,), 2048))


def mask_select(make: Maker) -> Step:
    a = make.input(SQUARE)
    return partial(torch.masked_select, a, a > 0)


def argsort(_: Maker) -> Step:
    scattered = torch.arange(1 << 18) * 2654435761 % (1 << 24)
    return (scattered.float() / (1 << 23) - 1).argsort


TINY, SQUARE, SHORT_ROWS, GEMM = (4, 4), (2048, 2048), (2048 * 2048 // 10, 10), (1024, 1024)

CASES: dict[str, Callable[[Maker], Step]] = {
    "small/add": on(torch.add, TINY, TINY),
    "small/times a scalar": on(lambda a: a * 2.5, TINY),
    "small/row view": on(lambda a: a[2], TINY),
    "small/transpose": on(lambda a: a.transpose(0, 1), TINY),
    "small/sum": on(torch.sum, TINY),
    "small/matmul": on(torch.matmul, TINY, TINY),
    "small/500 ops forward and backward": chain,
    "small/SGD step of 16-32-4": partial(classifier, 8, (16, 32, 4)),
    "large/add 64K": on(torch.add, (1 << 16,), (1 << 16,)),
    "large/add 4M": on(torch.add, (1 << 22,), (1 << 22,)),
    "large/add 16M": on(torch.add, (1 << 24,), (1 << 24,)),
    "large/(a*b+c)*0.5-a": on(lambda a, b, c: (a * b + c) * 0.5 - a, SQUARE, SQUARE, SQUARE),
    "large/row broadcast": on(torch.add, SQUARE, (2048,)),
    "large/add a transpose": on(lambda a, b: a + b.t(), SQUARE, SQUARE),
    "large/copy a transpose": on(lambda a: a.t().contiguous(), SQUARE),
    "large/exp": on(torch.exp, SQUARE),
    "large/tanh": on(torch.tanh, SQUARE),
    "large/compare": on(torch.gt, SQUARE, SQUARE),
    "large/where": lambda make: partial(
        torch.where, make.input(SQUARE) > 0, make.input(SQUARE), make.input(SQUARE)
    ),
    "large/uint8 to float": lambda make: make.indices(SQUARE, 256).byte().float,
    "large/sum": on(torch.sum, SQUARE),
    "large/sum down": on(lambda a: a.sum(0), SQUARE),
    "large/sum across": on(lambda a: a.sum(1), SQUARE),
    "large/argmax": on(lambda a: a.argmax(1), SQUARE),
    "large/var": on(lambda a: a.var(1), SQUARE),
    "large/softmax": on(lambda a: a.softmax(1), SQUARE),
    "large/cat": on(lambda a, b: torch.cat((a, b), 1), SQUARE, SQUARE),
    "large/index_select rows": partial(select, 0),
    "large/index_select columns": partial(select, 1),
    "large/mask select": mask_select,
    "large/cumsum down": on(lambda a: a.cumsum(0), SQUARE),
    "large/cumsum across": on(lambda a: a.cumsum(1), SQUARE),
    "large/randn": lambda _: partial(torch.randn, SQUARE, device=torch.empty(0).device),
    "large/sum rows of 10": on(lambda a: a.sum(1), SHORT_ROWS),
    "large/softmax rows of 10": on(lambda a: a.softmax(1), SHORT_ROWS),
    "large/argsort 256K": argsort,
    "gemm/1024": on(torch.matmul, GEMM, GEMM),
    "gemm/1024 transposed": on(lambda a, b: a @ b.t(), GEMM, GEMM),
    "gemm/vector times matrix": on(torch.matmul, (1024,), GEMM),
    "gemm/64 batches of 64": on(torch.matmul, (64, 64, 64), (64, 64, 64)),
    "gemm/64": on(torch.matmul, (64, 64), (64, 64)),
    "gemm/1024 float64": lambda make: partial(
        torch.matmul, make.input(GEMM).double(), make.input(GEMM).double()
    ),
    "train/softmax regression": partial(classifier, 256, (784, 10)),
    "train/MLP 784-256-10": partial(classifier, 256, (784, 256, 10)),
    "train/RNN of 32 steps": rnn,
    "deep/LeNet": lenet,
    "deep/ResNet-8 with batch norm": resnet,
    "deep/4-layer GPT with AdamW": gpt,
}
