"""sealbench's source: a copy that a test may change, and a search of it."""

import ast
import os
import re
import shutil
from pathlib import Path

import sealbench

PACKAGE = Path(sealbench.__file__).parent


def copy_of_sealbench(folder, *also_copied):
    """Gives the copy's package, and the environment in which `runner` is that copy."""
    for each in PACKAGE.parents[1].iterdir():
        if each.name in ("runner", *also_copied):
            shutil.copytree(each, folder / each.name)
        else:
            (folder / each.name).symlink_to(each)
    return folder / "runner/sealbench", {"PYTHONPATH": os.fspath(folder / "runner")}


def add_to_registry(file, line):
    head, opening, rest = re.split(r"(REGISTRY = [({]\n)", file.read_text())
    file.write_text(f"{head}{opening}    {line}\n{rest}")


def modules():
    for file in PACKAGE.rglob("*.py"):
        yield ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts), file.read_text()


def names_in(source, classes):
    """Which values of `classes` code names in a string of their own, or compares by their class."""
    nodes = list(ast.walk(ast.parse(source)))
    # Other programs have folders of these names.
    paths = {each for node in nodes if isinstance(getattr(node, "op", 0), ast.Div) for each in ast.walk(node)}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and node not in paths}
    tests = [
        node
        for node in nodes
        if isinstance(node, ast.Compare | ast.MatchValue | ast.MatchClass)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance")
    ]
    words = {getattr(each, "id", getattr(each, "attr", "")) for node in tests for each in ast.walk(node)}
    return strings & set(classes.values()) | {classes[word] for word in words & set(classes)}
