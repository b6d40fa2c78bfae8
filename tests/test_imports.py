"""Imports run one way: a module may use only its own package, and those in the layers below it."""

import ast
from pathlib import Path

import milterd

SOURCE = Path(milterd.__file__).parent
LAYERS = [
    {"errors", "text", "durations"},
    {"system", "mail"},
    {"bayes", "mailboxes"},
    {"config"},
    {"config_file", "storage"},
    {"decisions"},
    {"samples", "senders"},
    {"models", "dangers", "outgoing"},
    {"corrections"},
    {"training"},
    {"quarantine"},
    {"filtering", "backup", "evaluation", "dovecot", "references", "erasing"},
    {"milter", "spamd", "recall"},
    {"status"},
    {"daemon", "doctor", "web"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_OF = {package: number for number, layer in enumerate(LAYERS) for package in layer}


def imports():
    """Yield each module's path within the source, with the name of each module that it imports."""
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.relative_to(SOURCE), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path.relative_to(SOURCE), f"{node.module}.{alias.name}") for alias in node.names)


def package_of(path):
    return path.parts[0].removesuffix(".py")


def test_imports_point_down_the_layers():
    # A migration converts the data of the feature that it is for.
    ours = [(path, name.split(".")[1]) for path, name in imports() if name.startswith("milterd.")]
    upward = [
        (str(path), used)
        for path, used in ours
        if used != package_of(path) and LAYER_OF[used] >= LAYER_OF[package_of(path)] and "migrations" not in path.parts
    ]
    assert len(ours) > 500
    assert upward == []


def test_only_the_milter_package_knows_pymilter():
    assert {package_of(path) for path, name in imports() if name.split(".")[0].lower() == "milter"} == {"milter"}
