"""Compares the resnet18 and gpt2 examples with PyTorch, on the published weights.

    pip install torch torchvision timm transformers
    python examples/compare.py resnet18 build/examples/resnet18 FOLDER
    python examples/compare.py gpt2 build/examples/gpt2 FOLDER

It fails if a logit is more than 1e-3 from PyTorch's in float64. On GPT-2, PyTorch's float32 logits
can themselves be that far from those, so their difference is only printed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

TOLERANCE = 1e-3
PROMPT = "In 1905, Einstein's café notes (all 12 of them) showed that"
NEW_TOKENS = 64


def resnet18(program: Path, folder: Path, logits: Path) -> tuple[Tensor, Tensor]:
    import timm

    coarse = torch.rand(4, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    pixels = (torch.nn.functional.interpolate(coarse, 224, mode="bilinear") * 255).byte()
    images = logits.with_name("images.npy")
    np.save(images, pixels.permute(0, 2, 3, 1).contiguous().numpy())
    subprocess.run([program, folder, images, logits], check=True)

    model = timm.create_model("resnet18", checkpoint_path=str(folder / "model.safetensors")).eval()
    mean = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
    deviation = torch.tensor(timm.data.IMAGENET_DEFAULT_STD).view(3, 1, 1)
    x = (pixels / 255 - mean) / deviation
    return model(x), model.double()(x.double())


def gpt2(program: Path, folder: Path, logits: Path) -> tuple[Tensor, Tensor]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    subprocess.run([program, folder, PROMPT, str(NEW_TOKENS), logits], check=True)

    model = AutoModelForCausalLM.from_pretrained(folder).eval()
    tokens = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    model(tokens)  # the weights are mapped lazily, and reading them in is not to be timed
    prompt, steps, cache = tokens, [], None
    start = time.perf_counter()
    for _ in range(NEW_TOKENS):
        output = model(tokens, past_key_values=cache, use_cache=True)
        steps.append(output.logits[0])
        tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
    print(f"PyTorch: {NEW_TOKENS / (time.perf_counter() - start):.1f} tokens a second")
    text = torch.cat([prompt[0], *(step[-1:].argmax(-1) for step in steps[:-1])])
    return torch.cat(steps), model.double()(text[None]).logits[0]


def main() -> None:
    models = {"resnet18": resnet18, "gpt2": gpt2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        logits = Path(scratch) / "logits.npy"
        single, double = models[arguments.model](arguments.program, arguments.folder, logits)
        ours = torch.from_numpy(np.load(logits))
    error = float((ours - double).abs().max())
    print(f"largest differences in {ours.numel()} logits:")
    print(f"  spool from PyTorch in float64: {error:.1e}")
    print(f"  spool from PyTorch in float32: {(ours - single).abs().max():.1e}")
    print(f"  PyTorch in float32 from float64: {(single - double).abs().max():.1e}")
    sys.exit(0 if error <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
