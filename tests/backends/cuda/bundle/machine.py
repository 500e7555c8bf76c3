"""Finds the CUDA toolkit, NVIDIA's libraries and PyTorch on this machine, and imports neither."""

import ctypes.util
import importlib.util
import os
import shutil
from pathlib import Path

LIBRARIES = {"cuBLAS": "cublas", "cuDNN": "cudnn", "cuSOLVER": "cusolver", "cuFFT": "cufft"}


def package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations or [])]


def toolkits() -> list[Path]:
    named = [Path(os.environ[key]) for key in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(key)]
    of_nvcc = [Path(nvcc).resolve().parents[1]] if (nvcc := shutil.which("nvcc")) else []
    return [*named, *of_nvcc, *sorted(Path("/usr/local").glob("cuda*"))]


def library_folders() -> list[Path]:
    """PyTorch's come first, so that both sides of the benchmark use the same libraries."""
    folders = [lib for root in package_folders("nvidia") for lib in sorted(root.glob("*/lib"))]
    folders += [root / "lib" for root in package_folders("torch")]
    folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    folders += [root / lib for root in toolkits() for lib in ("lib64", "lib")]
    return list(dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir()))


def where_is(library: str, folders: list[Path]) -> str:
    """The file that the loader will take for each major version."""
    files: dict[str, Path] = {}
    for folder in folders:
        for file in folder.glob(f"lib{library}.so.*"):
            if file.name.count(".") == 2:
                files.setdefault(file.name, file)
    return ", ".join(map(str, files.values())) or ctypes.util.find_library(library) or "not found"


def sanitizer() -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(root / "bin") for root in toolkits())]
    return shutil.which("compute-sanitizer", path=":".join(folders))
