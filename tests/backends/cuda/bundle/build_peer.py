"""build_peer.py TORCH SOURCE PROGRAM: builds bench_libtorch against the PyTorch package TORCH.

libtorch has no stable ABI, so this is done on the machine that runs it. CXX and CXXFLAGS apply.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# As in bench/CMakeLists.txt.
SLOW_TO_OPTIMISE = ("table.cpp", "layers.cpp")


def build(torch: Path, source: Path, program: Path, scratch: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-w", "-DNDEBUG", "-DBENCH_LIBTORCH", f"-I{source}"]
    flags += [f"-isystem{torch}/include", f"-isystem{torch}/include/torch/csrc/api/include"]
    flags += shlex.split(os.environ.get("CXXFLAGS", ""))

    def compiled(file: Path) -> Path:
        level = "-O1" if file.name in SLOW_TO_OPTIMISE else "-O2"
        output = scratch / f"{file.stem}.o"
        subprocess.run([*compiler, level, *flags, "-c", file, "-o", output], check=True)
        return output

    files = sorted(source.rglob("*.cpp"), key=lambda file: file.name not in SLOW_TO_OPTIMISE)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compiled, files))
    # No symbol of libtorch.so is used, but loading it registers the CUDA kernels.
    libraries = ["-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10", "-ldl"]
    linking = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-Wl,--allow-shlib-undefined"]
    linked = scratch / program.name
    subprocess.run([*compiler, *objects, *linking, *libraries, "-o", linked], check=True)
    linked.replace(program)


def main() -> None:
    torch, source, program = map(Path, sys.argv[1:])
    # The change time is that of the installation, whatever time the package gave its files.
    installed = (torch / "lib/libtorch.so").stat().st_ctime
    newest = max(installed, *(file.stat().st_ctime for file in source.rglob("*")))
    if program.exists() and program.stat().st_mtime > newest:
        return
    try:
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            build(torch, source, program, Path(scratch))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
