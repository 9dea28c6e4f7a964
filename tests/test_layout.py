"""The shape of the tree. The contract in pyproject.toml holds the direction of imports between layers."""

import graphlib
from collections import Counter

import grimp

MOST_FILES = 20


def test_no_folder_of_code_is_crowded(root):
    files = [
        path for top in ("calib", "tests", "benchmarks") for path in (root / top).rglob("*") if path.is_file()
    ]
    counts = Counter(path.parent for path in files if "__pycache__" not in path.parts)
    assert not {str(folder): count for folder, count in counts.items() if count > MOST_FILES}


def test_no_module_imports_itself_through_others():
    """Imports inside functions and for types count too."""
    graph = grimp.build_graph("calib", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
