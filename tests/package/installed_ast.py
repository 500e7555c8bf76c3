"""What the installed headers declare, from clang's syntax tree."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

Node = dict[str, Any]


def declarations(build: Path) -> Iterator[Node]:
    headers = [path.name for path in (ROOT / "include" / "spool").glob("*.h")]
    headers.append("distributed/distributed.h")
    command = ["clang++", "-std=c++20", "-fsyntax-only", "-xc++", "-"]
    command += ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=spool"]
    command += [f"-I{ROOT / 'include'}", f"-I{build / 'include'}"]
    source = "".join(f"#include <spool/{header}>\n" for header in headers)
    dump = subprocess.check_output(command, input=source, text=True)
    for text in re.findall(r"^\{.*?^\}", dump, re.MULTILINE | re.DOTALL):
        node = json.loads(text)
        if node["kind"] == "NamespaceDecl":
            yield node
