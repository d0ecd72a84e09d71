from tests.records import COLUMNS, MATRIX, ROWS, Input, Record, function

SQUARE, TALL = Input((2, ROWS, ROWS)), Input((ROWS, 3))


def regular(library, x):
    """Far from singular, and in need of pivoting."""
    return x / len(x[0]) + 4 * library.eye(x.shape[-1], dtype=x.dtype).flip(0) if x.numel() else x


def positive(library, x):
    return x @ x.mT / max(x.shape[-1], 1) + library.eye(x.shape[-2], dtype=x.dtype)


def of(prepare, name, *others, **kwargs):
    """The record of a function of prepared square matrices."""

    def call(library, a, *rest):
        return getattr(library.linalg, name)(prepare(library, a), *rest, **kwargs)

    oblong = (lambda library, a, *rest: getattr(library.linalg, name)(a[..., 1:], *rest, **kwargs),)
    return Record(f"linalg.{name}", call, (SQUARE, *others), invalid=oblong)


def unsigned(name, prepare=lambda library, x: x, **kwargs):
    """Singular vectors and the like are defined only up to their signs."""

    def call(library, x):
        return [part.abs().square() for part in getattr(library.linalg, name)(prepare(library, x), **kwargs)]

    return Record(f"linalg.{name}", call, (Input((2, ROWS, COLUMNS)),))


RECORDS = [
    of(positive, "cholesky"),
    of(positive, "eigvalsh"),
    of(positive, "solve_triangular", TALL, upper=True),
    of(regular, "solve", TALL),
    of(regular, "inv"),
    of(regular, "inv_ex"),
    of(regular, "solve_ex", TALL),
    Record("linalg.lu", lambda library, x: library.linalg.lu(regular(library, x)), (SQUARE,)),
    Record("linalg.lu_factor", lambda library, x: library.linalg.lu_factor(regular(library, x)), (SQUARE,)),
    Record(
        "linalg.lu_solve",
        lambda library, x, b: library.linalg.lu_solve(*library.linalg.lu_factor(regular(library, x)), b),
        (SQUARE, TALL),
    ),
    Record("linalg.eigvals", lambda library, x: library.linalg.eigvals(x).abs().sort().values, (SQUARE,), order=1),
    Record("linalg.eig", lambda library, x: library.linalg.eig(x)[1].abs().sum(-1), (SQUARE,), order=1),
    Record("lu_unpack", lambda t, x: t.lu_unpack(*t.linalg.lu_factor_ex(regular(t, x))[:2]), (SQUARE,)),
    Record("linalg.tensorinv", lambda t, x: t.linalg.tensorinv(regular(t, x)[0, None], 2), (SQUARE,), empty=False),
    Record(
        "linalg.tensorsolve",
        lambda t, x, b: t.linalg.tensorsolve(regular(t, x)[0, :, None], b),
        (SQUARE, Input((ROWS,))),
        empty=False,
    ),
    # For some wider scales, PyTorch's float32 gradient has only three digits.
    function("ormqr", Input((7, 3), -0.5, 0.5), Input((3,), -0.4, 0.4), Input((7, COLUMNS)), order=1),
    function("geqrf", TALL, order=0),
    function("linalg.householder_product", Input((7, 3), -0.5, 0.5), Input((3,))),
    function("linalg.vander", Input((ROWS,)), kwargs={"N": 4}),
    of(regular, "det"),
    of(regular, "slogdet"),
    of(regular, "matrix_power", n=-3),
    of(regular, "matrix_exp"),
    Record("logdet", lambda library, x: library.logdet(positive(library, x))),
    Record(
        "cholesky_solve",
        lambda library, x, b: library.cholesky_solve(b, library.linalg.cholesky(positive(library, x))),
        (MATRIX, TALL),
    ),
    unsigned("eigh", lambda library, x: positive(library, x) + 4 * library.arange(x.shape[1]).diag()),
    unsigned("qr"),
    unsigned("svd", full_matrices=False),
    function("linalg.svdvals"),
    function("linalg.pinv"),
    function("linalg.vector_norm", kwargs={"dim": 1}),
    function("linalg.vecdot", MATRIX, MATRIX),
    *[function("linalg.norm", args=(order,), label=str(order), empty=False) for order in ("fro", "nuc", -2)],
]
