"""The `numbagrad` command."""

import argparse
import importlib.metadata
import inspect
import platform
from collections.abc import Callable, Sequence

import numbagrad
from numbagrad.runtime import host
from numbagrad.runtime.jit import cache
from numbagrad.tools import text, warming
from numbagrad.tools.benchmark import Size, benchmark, find_op
from numbagrad.tools.timing import Report


def _size(word: str) -> Size:
    """1000, 1e6 or 64x32; or one of those for each input, with commas between them."""
    shapes = [tuple([int(float(extent)) for extent in shape.split("x")]) for shape in word.split(",")]
    if min(map(min, shapes)) < 0:
        raise ValueError(word)
    return shapes if len(shapes) > 1 else shapes[0]


def _product_flops(a: Sequence[int], b: Sequence[int]) -> float:
    batch = numbagrad.Size(numbagrad.broadcast_shapes(a[:-2], b[:-2]))
    return 2 * batch.numel() * numbagrad.Size(a[-2:]).numel() * (b[-1] if len(b) > 1 else 1)


def _input_count(function: Callable[..., object]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)


def bench(args: argparse.Namespace) -> None:
    """`numbagrad bench`: time built-in ops beside the peers."""
    results = []
    for name in args.ops:
        if (function := find_op(numbagrad, name)) is None:
            raise SystemExit(f"numbagrad has no op named {name!r}")
        product = name in ("matmul", "mm", "bmm")
        sides = (8, 64, 512) if product else (10, 100, 1000)
        try:
            report = benchmark(
                name,
                args.sizes or [(4,) * (name == "bmm") + (side, side) for side in sides],
                inputs=_input_count(function),
                dtypes=args.dtypes,
                threads=args.threads,
                backward=not args.forward_only,
                peers=args.peers,
                flops=_product_flops if product else None,
                seconds=args.seconds,
            )
        except (TypeError, RuntimeError, IndexError, ValueError) as error:
            raise SystemExit(f"cannot time {name} on these tensors: {error}") from error
        for result in report.results:
            result.name = f"{name} {result.name}"
        results += report.results
    print(Report(results))
    Report(results).json(args.json)
    if args.plot:
        Report(results).plot(args.plot)
    if Report(results).disagreements:
        raise SystemExit("a peer computed something else, so it has no time there")


def _cache_state() -> str:
    if cache.usable_directory() is None:
        return f"not in use: {cache.directory()} cannot be made, or other users can write to it"
    sizes = [status.st_size for status in cache.entries().values()]
    return f"{cache.directory()}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {cache.SIZE_LIMIT >> 20} MiB"


def info(_: argparse.Namespace) -> None:
    """`numbagrad info`: print the versions, the CPU, the threads and the state of the cache."""
    libraries = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numba", "llvmlite", "numpy"))
    facts = {
        "numbagrad": numbagrad.__version__,
        "Python": f"{platform.python_version()}, {libraries}",
        "CPU": f"{host.CPU} ({host.TRIPLE})",
        "vectors": f"{8 * host.VECTOR_BYTES} bits, {host.VECTOR_REGISTERS} registers" + ", FMA" * host.HAS_FMA,
        "threads": numbagrad.get_num_threads(),
        "cache": _cache_state(),
    }
    print("\n".join(f"{name:11}{value}" for name, value in facts.items()))


def clear(_: argparse.Namespace) -> None:
    """`numbagrad cache clear`: delete every compiled kernel."""
    cache.trim(-1)
    print(_cache_state())


def warm(args: argparse.Namespace) -> None:
    """`numbagrad cache warm`: compile the kernels that common models use."""
    if unknown := set(args.models) - warming.PROGRAMS.keys():
        raise SystemExit(f"no kind of model is called {', '.join(unknown)}: choose from {', '.join(warming.PROGRAMS)}")
    for name, seconds in warming.warm(args.models or list(warming.PROGRAMS)):
        print(f"{name}: {text.duration(seconds)}", flush=True)
    print(_cache_state())


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with these arguments, or with the process's."""
    parser = argparse.ArgumentParser("numbagrad", epilog="To run a PyTorch script: python -m numbagrad script.py")
    commands = parser.add_subparsers(required=True)

    timing = commands.add_parser("bench", help="time built-in ops beside PyTorch and NumPy")
    timing.add_argument("ops", nargs="*", default=["add", "exp", "sum", "matmul"])
    timing.add_argument("--sizes", nargs="+", type=_size, help=_size.__doc__)
    timing.add_argument("--dtypes", nargs="+", default=["float32"])
    timing.add_argument("--threads", nargs="+", type=int, default=[None])
    timing.add_argument("--peers", nargs="*", default=["torch", "numpy"], choices=["torch", "numpy"])
    timing.add_argument("--forward-only", action="store_true")
    timing.add_argument("--seconds", type=float, default=0.1, help="for each figure")
    timing.add_argument("--json", metavar="FILE")
    timing.add_argument("--plot", metavar="FILE")
    timing.set_defaults(run=bench)

    commands.add_parser("info", help="show the CPU, its vectors, the threads and the cache").set_defaults(run=info)

    actions = commands.add_parser("cache", help="manage the compiled kernels").add_subparsers(required=True)
    actions.add_parser("clear", help="delete them all").set_defaults(run=clear)
    warming_up = actions.add_parser("warm", help="compile those that common models use")
    warming_up.add_argument("models", nargs="*", help=f"any of {', '.join(warming.PROGRAMS)}; all by default")
    warming_up.set_defaults(run=warm)

    args = parser.parse_args(argv)
    args.run(args)
