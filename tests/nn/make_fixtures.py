"""Records what PyTorch's layers compute, for pytorch.cpp to compare with.

    pip install torch safetensors
    python tests/nn/make_fixtures.py

It writes pytorch.safetensors beside itself. For each case that holds `case/before/KEY` and
`case/after/KEY` (the state dict around the call), `case/in/I`, `case/out/I`, and the gradients
`case/grad/KEY` and `case/grad/I` of the sum of the outputs' sines.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn, randn

recorded: dict[str, Tensor] = {}


def flattened(value: Any) -> list[Tensor]:
    if isinstance(value, tuple):
        return [x for each in value for x in flattened(each)]
    return [] if value is None else [value]


def case(
    name: str, layer: nn.Module, *inputs: Tensor, call: Callable[..., Any] | None = None
) -> None:
    def put(key: str, tensor: Tensor | None) -> None:
        assert tensor is not None
        recorded[f"{name}/{key}"] = tensor.detach().clone().contiguous()

    for key, tensor in layer.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor)
        put(f"before/{key}", tensor)
    for x in inputs:
        x.requires_grad_(x.is_floating_point())
    outputs = flattened(call(layer, *inputs) if call else layer(*inputs))
    torch.stack([y.sin().sum() for y in outputs]).sum().backward()

    for i, x in enumerate(inputs):
        put(f"in/{i}", x)
        if x.requires_grad:
            put(f"grad/{i}", x.grad)
    for i, y in enumerate(outputs):
        put(f"out/{i}", y)
    for key, parameter in layer.named_parameters():
        put(f"grad/{key}", parameter.grad)
    for key, buffer in layer.named_buffers():
        put(f"after/{key}", buffer)


def feed_forward() -> None:
    case("linear", nn.Linear(3, 2), randn(2, 4, 3))
    case("conv1d", nn.Conv1d(4, 2, 3, stride=2, padding=2, dilation=2, groups=2), randn(2, 4, 7))
    case("conv2d", nn.Conv2d(2, 3, (3, 2), stride=(1, 2), padding=(1, 0)), randn(2, 2, 4, 5))
    transposed = nn.ConvTranspose2d(4, 2, 2, 2, 1, output_padding=2, groups=2, dilation=3)
    case("conv_transpose2d", transposed, randn(1, 4, 2, 3))
    case("batch_norm1d", nn.BatchNorm1d(3, momentum=None), randn(4, 3, 2))
    case("batch_norm2d", nn.BatchNorm2d(3), randn(2, 3, 2, 3))
    case("batch_norm_eval", nn.BatchNorm2d(3, eps=0.1).eval(), randn(1, 3, 2, 3))
    plain = nn.BatchNorm1d(3, affine=False, track_running_stats=False).eval()
    case("batch_norm_plain", plain, randn(4, 3))
    case("layer_norm", nn.LayerNorm([2, 3]), randn(2, 2, 3))
    case("embedding", nn.Embedding(4, 2, padding_idx=-1), torch.tensor([[0, 3], [2, 0]]))
    case("max_pool", nn.MaxPool2d(3, 2, 1, dilation=(1, 2), ceil_mode=True), randn(2, 6, 6))
    case("avg_pool", nn.AvgPool2d(3, 2, 1, ceil_mode=True), randn(1, 2, 6, 4))
    case("avg_pool_inside", nn.AvgPool1d(3, 2, 1, True, count_include_pad=False), randn(2, 6))
    case("adaptive_pool", nn.AdaptiveAvgPool2d((3, 4)), randn(1, 2, 5, 3))
    inner = nn.Sequential(nn.Linear(8, 3), nn.GELU(), nn.LeakyReLU(0.2), nn.ELU(), nn.SiLU())
    layers = nn.Conv2d(1, 2, 2), nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), inner, nn.LogSoftmax(1)
    case("sequential", nn.Sequential(*layers), randn(2, 1, 5, 5))
    case("im2col", nn.Unfold((2, 3), dilation=(2, 1), padding=1, stride=2), randn(1, 2, 4, 4))
    case("col2im", nn.Fold((3, 4), 2, padding=(0, 1)), randn(8, 10))


def recurrent() -> None:
    case("rnn", nn.RNN(2, 3), randn(4, 2))
    case("rnn_relu", nn.RNN(2, 2, 2, "relu", bias=False), randn(3, 2, 2), randn(2, 2, 2))
    gru = nn.GRU(3, 2, 2, batch_first=True, bidirectional=True)
    case("gru", gru, randn(2, 3, 3), randn(4, 2, 2))
    lstm = nn.LSTM(3, 2, 2, bidirectional=True)
    state = randn(4, 2, 2), randn(4, 2, 2)
    case("lstm", lstm, randn(3, 2, 3), *state, call=lambda m, x, h, c: m(x, (h, c)))


def attention() -> None:
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    case(
        "self_attention",
        nn.MultiheadAttention(4, 2, batch_first=True),
        randn(2, 5, 4),
        call=lambda m, x: m(x, x, x, need_weights=False, attn_mask=future, is_causal=True),
    )
    case(
        "cross_attention",
        nn.MultiheadAttention(4, 2, kdim=3, vdim=2),
        *(randn(2, 2, 4), randn(3, 2, 3), randn(3, 2, 2)),
        torch.tensor([[False, False, True], [False, False, False]]),
        torch.arange(24).reshape(4, 2, 3) % 5 == 1,
        call=lambda m, q, k, v, padding, mask: m(q, k, v, padding, attn_mask=mask),
    )
    case(
        "unbatched_attention",
        nn.MultiheadAttention(4, 2, bias=False),
        *(randn(2, 4), randn(3, 4), randn(2, 3)),
        call=lambda m, q, kv, mask: m(q, kv, kv, attn_mask=mask, average_attn_weights=False),
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    feed_forward()
    recurrent()
    attention()
    save_file(recorded, Path(__file__).with_name("pytorch.safetensors"), {"version": "1"})
