"""Pickles from version 0.1 name each class and function by the module that defined it then. This finds them."""

import functools
import importlib
import sys

from numbagrad.compat.module_paths import Aliases

# For each package of `ops`: the modules that were directly in `ops`, each with its new name if it has one.
_OPS = {
    "elementwise": """pointwise activations arithmetic choices:where_clamp division elementary:transcendental logic
        promotion rounding""",
    "reduce": """reducing:planning reductions:sums extrema moments norms scans softmax histograms differences
        distances""",
    "sort": "sorting:order_statistics ranking:ranks searching:searchsorted sets:unique",
    "shape": """views strided joining:concatenate splitting:split rearranging:repeat_flip_roll miscellany
        triangles:diagonals metadata""",
    "indexing": "indexing:gather_scatter selection moves masks subscripts windows:slices",
    "linalg": """matmul products contraction:einsum lapack elimination:cholesky_lu reflections:qr
        factorisations:decompositions least_squares solvers matrix_functions""",
    "nn": """attention alignment:ctc classification:cross_entropy losses clipping convolution recurrent dropout
        embedding folding:unfold images normalisation standardising:standardise padding pooling resampling
        shuffling:pixel_shuffle warping:grid_sample""",
    "random": "generator draws random:uniform_normal sampling:distributions binomial",
    "creation": "construction:from_data creation:factories copying",
    "interop": "interchange printing protocols sharing:shared_memory storages types:type_queries",
}
MOVED = {
    f"numbagrad.ops.{entry.partition(':')[0]}": f"numbagrad.ops.{package}.{entry.rpartition(':')[2]}"
    for package, entries in _OPS.items()
    for entry in entries.split()
} | {
    "numbagrad.ops.return_types": "numbagrad.return_types",
    "numbagrad.hints": "numbagrad.compat.hints",
    "numbagrad.outside": "numbagrad.compat.unsupported",
    "numbagrad.settings": "numbagrad.compat.settings",
}
# The functions that have left a module since.
_LEFT = {
    "numbagrad.ops.interop.type_queries": ("get_default_device", "set_default_device"),
    "numbagrad.ops.shape.miscellany": ("conj", "isreal"),
}
_TAKEN = [f"numbagrad.ops.{package}" for package in _OPS if f"numbagrad.ops.{package}" in MOVED]


def _left(module: str, name: str) -> object:
    if name not in _LEFT[module]:
        raise AttributeError(f"module '{module}' has no attribute '{name}'")
    return getattr(sys.modules["numbagrad"], name)


sys.meta_path.insert(0, Aliases({old: new for old, new in MOVED.items() if old not in _TAKEN}))
for _name in _TAKEN:  # a package now has the old module's name, and answers for it
    vars(sys.modules[_name])["__getattr__"] = functools.partial(getattr, importlib.import_module(MOVED[_name]))
for _name in _LEFT:
    vars(sys.modules[_name])["__getattr__"] = functools.partial(_left, _name)
