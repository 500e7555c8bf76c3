"""Writes image_fixtures.safetensors: tiny files with Pillow's pixels, and torchvision's transforms.

In the repository's root: python3 tests/image/make_fixtures.py
"""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.numpy import save_file
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv
from torchvision.utils import make_grid

Array: TypeAlias = np.ndarray[Any, Any]
Entries = Iterator[tuple[str, Array]]

RANDOM = np.random.default_rng(0)
GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
# For each colour type, its channels and its bit depths.
PNG_KINDS = {
    GRAY: (1, (1, 2, 4, 8, 16)),
    RGB: (3, (8, 16)),
    PALETTE: (1, (1, 2, 4, 8)),
    GRAY_ALPHA: (2, (8, 16)),
    RGBA: (4, (8, 16)),
}
# The first row and column of each pass, and its steps.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def noise(*shape: int) -> Array:
    return RANDOM.integers(0, 256, shape, dtype=np.uint8)


def channels_first(pixels: Any) -> Array:
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_file(samples: Array, kind: int, depth: int, interlaced: bool, extra: bytes) -> bytes:
    """Pillow writes only a few of PNG's forms."""
    data = b""
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            data += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    header = struct.pack(">IIBBxxB", samples.shape[1], samples.shape[0], depth, kind, interlaced)
    chunks = chunk(b"IHDR", header) + extra + chunk(b"IDAT", zlib.compress(data))
    return b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IEND", b"")


def entries_of(name: str, data: bytes, image: Image.Image, stored: Any) -> Entries:
    yield f"file/{name}", np.frombuffer(data, np.uint8)
    yield f"rgba/{name}", channels_first(image.convert("RGBA"))
    yield f"gray/{name}", channels_first(image.convert("RGBA").convert("L"))
    yield f"unchanged/{name}", channels_first(stored)


def png_entries(kind: int, depth: int, interlaced: bool, shape: tuple[int, int]) -> Entries:
    """The interlaced files also have a tRNS chunk, if their colour type allows one."""
    samples = RANDOM.integers(0, 1 << depth, (*shape, PNG_KINDS[kind][0]), dtype=np.int32)
    extra = chunk(b"PLTE", noise(3 << depth).tobytes()) if kind == PALETTE else b""
    has_key = interlaced and kind in (GRAY, RGB)
    if has_key:
        extra += chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes())
    elif interlaced and kind == PALETTE:
        extra += chunk(b"tRNS", noise(1 << depth - 1).tobytes())
    data = png_file(samples, kind, depth, interlaced, extra)

    image: Image.Image = Image.open(io.BytesIO(data))
    # Pillow clips 16-bit grey rather than scaling it, and matches a key only at 8 bits.
    if kind == GRAY and depth == 16:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if has_key and depth != 8:
        image = image.convert("RGBA")
        image.putalpha(Image.fromarray((samples != samples[0, 0]).any(2).astype(np.uint8) * 255))
    if depth < 16:
        samples = (samples * (255 // (2**depth - 1) if kind == GRAY else 1)).astype(np.uint8)
    name = f"type{kind}_{depth}bits{'_interlaced' * interlaced}.png"
    yield from entries_of(name, data, image, samples)


def saved(image: Image.Image, form: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, form, **options)
    return stream.getvalue()


def pillow_files(height: int, width: int) -> Iterator[tuple[str, bytes]]:
    image = Image.fromarray(noise(height, width, 3))
    for subsampling in ("4:4:4", "4:2:2", "4:2:0"):
        yield f"{subsampling}.jpg", saved(image, "JPEG", subsampling=subsampling)
    yield "progressive.jpg", saved(image, "JPEG", progressive=True)
    yield "restarts.jpg", saved(image, "JPEG", restart_marker_blocks=1)
    yield "gray.jpg", saved(image.convert("L"), "JPEG")
    cmyk = saved(Image.frombytes("CMYK", image.size, noise(height, width, 4).tobytes()), "JPEG")
    yield "cmyk.jpg", cmyk
    transform = cmyk.index(b"Adobe") + 11
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]

    small = Image.fromarray(noise(2, 3, 3))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x010F] = "a camera"
        exif[0x0112] = orientation
        yield f"orientation{orientation}.png", saved(small, "PNG", exif=exif)
        if orientation in (6, 7):
            yield f"orientation{orientation}.jpg", saved(small, "JPEG", exif=exif, optimize=True)


def file_entries(png_shape: tuple[int, int], jpeg_shape: tuple[int, int]) -> Entries:
    for kind, (_, depths) in PNG_KINDS.items():
        for depth in depths:
            for interlaced in (False, True):
                yield from png_entries(kind, depth, interlaced, png_shape)
    for name, data in pillow_files(*jpeg_shape):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        yield from entries_of(name, data, image, image)


def transform_entries(height: int, width: int, sizes: list[list[int]]) -> Entries:
    pixels = noise(height, width, 3)
    pixels[0, :3] = [[0], [128], [255]]  # these have no hue
    as_bytes = torch.from_numpy(channels_first(pixels).copy())
    yield "input", as_bytes.numpy()
    for i, size in enumerate(sizes):
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
            source = as_bytes if "nearest" in mode else Image.fromarray(pixels)
            result = tv.to_image(tv.resize(source, size, InterpolationMode(mode)))
            yield f"resize/{mode}/{i}", result.numpy()
        for mode in ("bilinear", "bicubic"):
            # One channel keeps the file small.
            result = tv.resize(as_bytes[:1].double() / 255, size, InterpolationMode(mode))
            yield f"resize/{mode}/float{i}", result.float().numpy()

    for x in (as_bytes, as_bytes / 255):
        batch = torch.stack([x[:1, :3, :4] / (i + 1) for i in range(5)]).to(x.dtype)
        results = {
            "max_size": tv.resize(x, [6], InterpolationMode.NEAREST, max_size=7),
            "crop": tv.crop(x, -1, 6, 4, 8),
            "center_crop": tv.center_crop(x, [4, 5]),
            "center_crop_padded": tv.center_crop(x, [10, 3]),
            "rotate": tv.rotate(x, 33.0, fill=[1.0]),
            "rotate_bilinear": tv.rotate(x, -100.0, InterpolationMode.BILINEAR),
            "brightness": tv.adjust_brightness(x, 1.3),
            "contrast": tv.adjust_contrast(x, 0.6),
            "saturation": tv.adjust_saturation(x, 1.7),
            "hue": tv.adjust_hue(x, -0.3),
            "grayscale": tv.rgb_to_grayscale(x),
            "to_bytes": tv.to_dtype(tv.to_dtype(x, scale=True) ** 2, torch.uint8, scale=True),
            "normalize": tv.normalize(tv.to_dtype(x, scale=True)[:2], [0.4, 0.5], [0.2, 0.3]),
            "grid": make_grid(batch, nrow=3, padding=1, pad_value=1),
            "grid_normalized": make_grid(batch.float(), padding=0, normalize=True),
            "grid_each": make_grid(batch.float(), padding=0, normalize=True, scale_each=True),
        }
        for name, result in results.items():
            yield f"{str(x.dtype).removeprefix('torch.')}/{name}", result.numpy()


def write(path: Path, *groups: Entries) -> None:
    save_file({name: np.ascontiguousarray(x) for group in groups for name, x in group}, path)


if __name__ == "__main__":
    write(
        Path(__file__).with_name("image_fixtures.safetensors"),
        file_entries((5, 9), (9, 19)),
        transform_entries(7, 10, [[3, 4], [9, 13], [2, 23], [7, 3], [1, 2]]),
    )
