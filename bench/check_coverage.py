"""Fails for a public op that no row of the op table calls: check_coverage.py BUILD_FOLDER.

The public ops are the functions that spool.h declares, through a header of ops/, in the namespace
spool. An in-place or _out form counts as an op of its own, unless tensor/op_names.h generates it.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TABLE = ROOT / "tests/ops/table"
NOT_OPS = {
    "autocast_dtype": "reads a setting",
    "cond": "calls one of the caller's functions",
    "default_generator": "returns a reference",
    "from_blob": "wraps the caller's memory",
    "is_recomputing": "reads a setting",
    "manual_seed": "stores a number",
    "tensor": "copies the caller's numbers",
}
# Jacobians and gradient checks run the caller's function.
NOT_OP_HEADERS = ("ops/derivatives/derivatives.h",)


def code_of_op_headers(build: Path) -> str:
    """Their preprocessed text."""
    command = ["c++", "-std=c++20", "-E", f"-I{ROOT / 'include'}", f"-I{build / 'include'}"]
    source = "#include <spool/spool.h>\n"
    text = subprocess.check_output([*command, "-xc++", "-"], input=source, text=True)
    parts = re.split(r'^# \d+ "(.*)".*$', text, flags=re.MULTILINE)
    return "".join(
        code
        for path, code in zip(parts[1::2], parts[2::2], strict=True)
        if "/spool/ops/" in path and not path.endswith(NOT_OP_HEADERS)
    )


def public_functions(code: str) -> set[str]:
    """Those whose scopes are all namespaces, and not `detail`."""
    names = set()
    is_public = [True]
    for statement, end in re.findall(r"([^;{}]*)([;{}])", re.sub(r"= *\{\}", "", code)):
        found = re.search(r"[\w>&*]\s+(\w+)\(", statement)
        if is_public[-1] and found and "operator" not in statement:
            names.add(found[1])
        if end == "{":
            opens_namespace = re.search(r"\bnamespace\b(?!.*\bdetail\b)", statement)
            is_public.append(is_public[-1] and bool(opens_namespace))
        elif end == "}":
            is_public.pop()
    return names


def called_in_rows() -> set[str]:
    text = "".join(path.read_text() for path in TABLE.glob("*.inc"))
    text = re.sub(r'//.*|"[^"\n]*"', "", text)
    calls = re.findall(r"(\w+)\(", text)
    return {*calls, *re.findall(r"^(?:UNARY|BINARY|REDUCTION)\((\w+)", text, re.MULTILINE)}


def main() -> None:
    generated = re.findall(r"\bX\((\w+)\)", (ROOT / "tensor/op_names.h").read_text())
    ops = public_functions(code_of_op_headers(Path(sys.argv[1])))
    if not {"exp", "matmul", "conv2d", "checkpoint", *NOT_OPS} <= ops:
        sys.exit("check_coverage: the headers were not understood")
    ops -= {*NOT_OPS, *(name + form for name in generated for form in ("_", "_out"))}
    if missing := sorted(ops - called_in_rows()):
        sys.exit("these ops need a row in tests/ops/table/:\n  " + "\n  ".join(missing))
    print(f"the op table has a timed row for all {len(ops)} public ops")


if __name__ == "__main__":
    main()
