"""Fails unless the shared libraries export what the installed headers declare, and nothing else.

In the repository's root: python3 -m tests.package.check_exports BUILD_FOLDER LIBSPOOL [OTHER...]
The only exceptions are the names that cmake/exports.cmake lists for spool's own use.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.package.installed_ast import ROOT, Node, declarations

LISTS = "cmake/exports.cmake"
DETAIL = "spool::detail::"
FOR_HEADERS = "SPOOL_DETAIL_FOR_HEADERS"
FOR_COMPONENTS = "SPOOL_DETAIL_FOR_COMPONENTS"
FOR_TOOLS = "SPOOL_DETAIL_FOR_TOOLS"
CLASS_DATA = re.compile(r"(vtable|typeinfo|typeinfo name) for ")
COMPONENT_COUNT = 3
SKIPPED = 77


def demangle(names: list[str]) -> list[str]:
    """clang and g++ may use different variants of a constructor, which demangle alike."""
    return subprocess.check_output(["c++filt"], input="\n".join(names), text=True).splitlines()


def symbols(library: str, *options: str) -> dict[str, str]:
    """nm's letter for each demangled symbol."""
    listing = subprocess.check_output(["nm", "--portability", *options, library], text=True)
    rows = [line.split() for line in listing.splitlines()]
    return dict(zip(demangle([row[0] for row in rows]), (row[1] for row in rows), strict=True))


def name_of(symbol: str) -> str:
    """The qualified name, without template arguments, parameters or a return type."""
    name = CLASS_DATA.sub("", symbol).replace("(anonymous namespace)", "{anonymous}")
    name = re.sub(r"\[abi:\w+\]|(?<=::operator)\W.*", "", name)
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return name.split("(")[0].strip().rpartition(" ")[2]


def is_within(symbol: str, entry: str) -> bool:
    return (name_of(symbol) + "::").startswith(f"{DETAIL}{entry}::")


class Headers:
    """What the installed headers declare."""

    def __init__(self, build: Path) -> None:
        self.classes: set[str] = set()
        # Such as `struct State;` in a class. No pattern can tell its members from its owner's.
        self.nested: set[str] = set()
        # A template has no symbol until it is instantiated, so it is known by name.
        self.templates: set[str] = set()
        # For each mangled name, whether a program needs the library's definition.
        self.needs: dict[str, bool] = {}
        for node in declarations(build):
            self.visit(node, "", False)
        self.needs = dict(zip(demangle(list(self.needs)), self.needs.values(), strict=True))

    def visit(self, node: Node, scope: str, in_template: bool) -> None:
        kind, inner = node.get("kind", ""), node.get("inner", [])
        name = scope + re.sub(r"<.*|(?<=^operator)\W.*", "", node.get("name", ""))
        in_template |= "Template" in kind
        is_variable = kind == "VarDecl"
        if in_template and kind.endswith("Decl"):
            self.templates.add(name)
        elif "mangledName" in node and kind != "ParmVarDecl":
            if is_variable:
                # Even an inline variable must be shared, unless it is a constant.
                needed = not node.get("constexpr")
            else:
                has_body = any(part.get("kind") == "CompoundStmt" for part in inner)
                needed = not (has_body or node.get("isImplicit") or "explicitlyDefaulted" in node)
            self.needs[node["mangledName"]] = needed and self.needs.get(node["mangledName"], True)
        if kind == "CXXRecordDecl" and node.get("completeDefinition"):
            self.classes.add(name)
        elif kind == "CXXRecordDecl" and scope[:-2] in self.classes and not node.get("isImplicit"):
            self.nested.add(name)
        if kind in ("NamespaceDecl", "CXXRecordDecl"):
            scope = name + "::"
        for part in inner:
            self.visit(part, scope, in_template)

    def declare(self, symbol: str) -> bool:
        name = name_of(symbol)
        if any(f"{name}::".startswith(f"{nested}::") for nested in self.nested):
            return True
        if CLASS_DATA.match(symbol):
            return name in self.classes
        return symbol in self.needs or ("<" in symbol and name in self.templates)

    def entry_for(self, symbol: str) -> str:
        """The line of a list that would export `symbol`: its class, or else itself."""
        name = name_of(symbol)
        owner, _, member = name.rpartition("::")
        is_special = member == "operator" or owner.endswith("::" + member.lstrip("~"))
        return (owner if is_special or owner in self.classes else name).removeprefix(DETAIL)


def find_faults(headers: Headers, libraries: list[str]) -> set[str]:
    text = (ROOT / LISTS).read_text()
    lists = {name: body.split() for name, body in re.findall(r"set\((SPOOL_\w+)([^)]*)\)", text)}
    defined = [symbols(library, "--defined-only") for library in libraries]
    exported = {
        symbol for library in libraries for symbol in symbols(library, "-D", "--defined-only")
    }
    if "spool::Tensor::clone() const" not in headers.needs.keys() & defined[0].keys():
        sys.exit("check_exports: the listing of clang or of nm was not understood")
    faults = set()

    needed = {
        FOR_HEADERS: {symbol for each in defined for symbol in each if headers.needs.get(symbol)},
        FOR_TOOLS: exported,
    }
    used: set[str] = set()
    for library, own_symbols in zip(libraries[1:], defined[1:], strict=True):
        used |= symbols(library, "-D", "--undefined-only").keys()
        # Both libraries hold a copy of an inline variable, and only an exported one is merged.
        used |= {symbol for symbol, letter in own_symbols.items() if letter in "bBu"}
    used = {s for s in used if s in defined[0] and s.startswith(DETAIL) and not headers.declare(s)}
    # A line may be for a component that was not built.
    needed[FOR_COMPONENTS] = used if len(libraries) == 1 + COMPONENT_COUNT else used | exported
    for name, wanted in needed.items():
        for symbol in wanted - exported:
            faults.add(
                f"add the line `{headers.entry_for(symbol)}` to {name} in {LISTS}"
                if name_of(symbol).startswith(DETAIL)
                else f"{symbol} is not exported: the patterns in {LISTS} miss it"
            )
        for entry in lists[name]:
            if not any(is_within(symbol, entry) for symbol in wanted if entry in symbol):
                faults.add(f"remove the line `{entry}` from {name} in {LISTS}")

    own = lists[FOR_COMPONENTS] + lists[FOR_TOOLS]
    for symbol in exported - {"spool_debug_layout"}:
        if not headers.declare(symbol) and not any(is_within(symbol, entry) for entry in own):
            faults.add(
                f"{symbol} is exported, but no installed header declares it: make it inline or "
                "static, or give it a name in spool::detail that is not exported"
            )
    return faults


def main() -> None:
    if not shutil.which("clang++"):
        print("skipped: there is no clang++")
        sys.exit(SKIPPED)
    faults = find_faults(Headers(Path(sys.argv[1])), sys.argv[2:])
    if faults:
        sys.exit("\n".join(sorted(faults)))
    print("the libraries export what the installed headers declare")


if __name__ == "__main__":
    main()
