"""Fails if docs/reference.md leaves out a public name.

In the repository's root: python3 -m tests.docs.check_reference BUILD_FOLDER

clang lists what the installed headers declare. A name must stand, as code, in a table row
or paragraph that also names its class or namespace, there or in the heading above.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.package.installed_ast import ROOT, Node, declarations

SCOPES = {"NamespaceDecl", "CXXRecordDecl", "EnumDecl"}
LEAVES = {
    "ConceptDecl",
    "CXXMethodDecl",
    "EnumConstantDecl",
    "FieldDecl",
    "FunctionDecl",
    "FunctionTemplateDecl",
    "TypeAliasDecl",
    "VarDecl",
    "VarTemplateDecl",
}
# Every module has `visit`, which the reference says once; iterators are for `for` loops only.
EXEMPT = re.compile(r"::(visit|operator\b.*|<.*)$|::Iterator::")

Name = tuple[str, ...]


def names_in(node: Node, scope: Name, members: dict[str, list[str]]) -> Iterator[Name]:
    """The accessible names under `node`. `members` collects those of each class, for subclasses."""
    name = node.get("name")
    if not name or node.get("isImplicit"):
        return
    # A member that is defined outside its class was listed with the class.
    if "parentDeclContextId" in node:
        return
    if node["kind"] == "ClassTemplateDecl":
        record = next(part for part in node["inner"] if part["kind"] == "CXXRecordDecl")
        yield from names_in(record, scope, members)
    elif node["kind"] in LEAVES and name != scope[-1] and not name.startswith(scope[-1] + "<"):
        # The macros of tensor/op_names.h give each op an in-place and an _out form.
        yield (*scope, re.sub("_(out)?$", "", name) if "expansionLoc" in node["loc"] else name)
    elif node["kind"] in SCOPES:
        yield (*scope, name)
        inside = [(*scope, name, member) for member in hidden_bases_members(node, members)]
        is_public = node.get("tagUsed") != "class"
        for part in node.get("inner", []):
            if part["kind"] == "AccessSpecDecl":
                is_public = part["access"] == "public"
            elif is_public:
                inside += names_in(part, (*scope, name), members)
        members[name] = [each[-1] for each in inside]
        yield from inside


def hidden_bases_members(node: Node, members: dict[str, list[str]]) -> Iterator[str]:
    for base in node.get("bases", []):
        spelling = base["type"].get("desugaredQualType", base["type"]["qualType"])
        if base["access"] == "public" and (match := re.search(r"detail::(\w+)", spelling)):
            yield from members[match[1]]


def entries(text: str) -> Iterator[set[str]]:
    """The words written as code in each table row or paragraph, with those of its heading."""
    heading = ""
    for part in re.split(r"\n(?=[|#\n])", text):
        if part.startswith("#"):
            heading = part
        yield set(re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", heading + part))))


def main() -> None:
    members: dict[str, list[str]] = {}
    found = {
        name for node in declarations(Path(sys.argv[1])) for name in names_in(node, (), members)
    }
    public = [name for name in found if "detail" not in name and not EXEMPT.search("::".join(name))]
    if ("spool", "Tensor", "reshape") not in public:
        sys.exit("check_reference: clang's listing was not understood")
    documented = list(entries((ROOT / "docs" / "reference.md").read_text()))
    missing = [
        "::".join(name)
        for name in sorted(public)
        if not any(set(name[1:][-2:]) <= words for words in documented)
    ]
    if missing:
        sys.exit("docs/reference.md lacks these public names:\n  " + "\n  ".join(missing))
    print(f"docs/reference.md has all {len(public)} public names")


if __name__ == "__main__":
    main()
