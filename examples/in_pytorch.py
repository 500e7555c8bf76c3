"""The examples as a user of PyTorch would write them, with the same arguments and outputs.

python examples/in_pytorch.py EXAMPLE FOLDER ARGUMENT...
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch


def print_rate(count: int, what: str, start: float) -> None:
    print(f"{count / (time.perf_counter() - start)} {what} a second", file=sys.stderr)


def language_model(folder: str, dtype: str) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).eval()
    # The weights are mapped lazily, and reading them in is not to be timed.
    model(torch.tensor([[0]]))
    # AutoTokenizer 5.27 does not give the ids of SmolLM2's own tokenizer.json.
    return model, PreTrainedTokenizerFast.from_pretrained(folder)


def chat(model: Any, tokenizer: Any) -> None:
    turns = []
    for message in sys.stdin.read().splitlines():
        turns.append({"role": "user", "content": message})
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True)
        output = model(torch.tensor([prompt["input_ids"]]), logits_to_keep=1)
        reply: list[int] = []
        start = time.perf_counter()
        while (token := int(output.logits.argmax())) != tokenizer.eos_token_id and len(reply) < 512:
            reply.append(token)
            output = model(torch.tensor([[token]]), past_key_values=output.past_key_values)
        print_rate(len(reply), "tokens", start)
        turns.append({"role": "assistant", "content": tokenizer.decode(reply)})
        print(turns[-1]["content"])


def llama(folder: str, dtype: str, text: str | None = None) -> None:
    model, tokenizer = language_model(folder, dtype)
    if text is None:
        chat(model, tokenizer)
        return
    tokens = tokenizer(Path(text).read_text(), return_tensors="pt").input_ids
    start = time.perf_counter()
    states = model.model(tokens).last_hidden_state[0, :-1]
    losses = [
        torch.nn.functional.cross_entropy(model.lm_head(part).float(), targets, reduction="none")
        for part, targets in zip(states.split(256), tokens[0, 1:].split(256), strict=True)
    ]
    print_rate(tokens.numel(), "prompt tokens", start)
    print(float(torch.cat(losses).double().mean().exp()))


def gpt2(folder: str, prompt: str, count: str, logits: str, dtype: str = "float32") -> None:
    model, tokenizer = language_model(folder, dtype)
    tokens, cache, steps = tokenizer(prompt, return_tensors="pt").input_ids, None, []
    start = time.perf_counter()
    for _ in range(int(count)):
        output = model(tokens, past_key_values=cache, use_cache=True)
        steps.append(output.logits[0])
        tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
    print_rate(int(count), "tokens", start)
    np.save(logits, torch.cat(steps).numpy())


def sentences(folder: str, embeddings: str) -> None:
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    model(torch.tensor([[0]]))
    lines, batches = sys.stdin.read().splitlines(), []
    start = time.perf_counter()
    for i in range(0, len(lines), 32):
        batch = tokenizer(
            lines[i : i + 32], padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        sums = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        batches.append(torch.nn.functional.normalize(sums))
    print_rate(len(lines), "sentences", start)
    np.save(embeddings, torch.cat(batches).numpy())


def resnet18(folder: str, image: str, logits: str) -> None:
    from PIL import Image, ImageOps
    from safetensors.torch import load_file
    from torchvision import models, transforms

    with torch.device("meta"):
        model = models.resnet18().eval()
    model.load_state_dict(load_file(Path(folder) / "model.safetensors"), assign=True)
    model.to(memory_format=torch.channels_last)
    steps = [
        transforms.Resize(235, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]

    def classify() -> Any:
        pixels = ImageOps.exif_transpose(Image.open(image)).convert("RGB")
        return model(transforms.Compose(steps)(pixels)[None])[0]

    np.save(logits, classify().numpy())
    start = time.perf_counter()
    for _ in range(20):
        classify()
    print_rate(20, "images", start)


EXAMPLES: dict[str, Callable[..., None]] = {
    "gpt2": gpt2,
    "llama": llama,
    "resnet18": resnet18,
    "sentences": sentences,
}

if __name__ == "__main__":
    with torch.inference_mode():
        EXAMPLES[sys.argv[1]](*sys.argv[2:])
