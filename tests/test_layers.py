"""The order of imports. docs/architecture.md gives each package's job."""

import ast
import subprocess
import sys
from pathlib import Path

import rvopt

ROOT = Path(rvopt.__file__).parent
# A module belongs to the longest name that starts its own, and imports only from it and earlier names.
ORDER = """
    rewrite  verify
    isel.store isel.memo  isel.riscv  isel.region isel.meaning isel.constants isel.patterns
    isel.recognition isel.timing
    isel.rulebook  isel.strength  isel.search  isel.vector  isel  isel.search.mining
    errors support settings
    ir  mir
    frontend.llvm  frontend
    midend.context midend.addresses midend.linear midend.split_edges
    midend.simplify_cfg  midend.known_bits  midend.memory  midend.loops  midend
    lower.indirect_arguments  lower.vector  lower
    codegen.context  codegen.regalloc  codegen  codegen.module
    emit  validate  explain
    options diagnostics cache passes pipeline compilation fallback build lto
    compare  api  mine commands cli __main__
"""
LAYERS = ORDER.split()


def layer_of(module):
    return max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len)


def modules():
    for path in (file for top in ROOT.iterdir() for file in ([top] if top.is_file() else top.rglob("*"))):
        if path.suffix == ".py" and path != ROOT / "__init__.py":
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"), path


def imports(path):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            assert not getattr(node, "level", 0), f"{path}: a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.startswith("rvopt.") and name != "rvopt.__version__":
                    yield name.removeprefix("rvopt.")


def test_each_layer_imports_only_from_earlier_ones():
    wrong = {
        f"{module} imports {layer_of(name)}"
        for module, path in modules()
        for name in imports(path)
        if LAYERS.index(layer_of(name)) > LAYERS.index(layer_of(module))
    }
    assert not wrong


def test_each_layer_has_a_module():
    assert {layer_of(module) for module, _ in modules()} == set(LAYERS)


def test_the_installed_package_claims_one_name(tmp_path):
    for name in "verify", "rewrite", "isel":
        (tmp_path / f"{name}.py").write_text("import rvopt\nprint(rvopt.compile_expression('x + y').march)\n")
    said = subprocess.run([sys.executable, tmp_path / "verify.py"], capture_output=True, text=True)
    assert said.stdout == "rv32im\n", said.stderr
