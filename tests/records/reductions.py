from tests.records import COLUMNS, ELEMENTS, MATRIX, POSITIVE, ROW, ROWS, Input, Record, function

LABELS, MANY_LABELS = (Input((count,), 0, COLUMNS, "int64") for count in (ROWS, ELEMENTS))
PROBABILITY = Input(low=0.05, high=0.95)


def along(name, *args, **options):
    """An op along the last dim, which must refuse a dim that is not there."""
    refusal = (lambda library, x: getattr(library, name)(x, *args, 2),)
    return function(name, args=(*args, 1), invalid=refusal, **options)


def loss(name, *inputs, **kwargs):
    return function(f"nn.functional.{name}", *inputs, kwargs=kwargs, label="-".join(kwargs))


RECORDS = [
    *[along(name, integers=True) for name in ("sum", "prod", "max", "amin", "cumsum", "cummax", "median")],
    *[along(name) for name in ("mean", "nanmean", "softmax", "log_softmax", "logsumexp", "cumprod", "logcumsumexp")],
    *[along(name, order=0, integers=True) for name in ("argmax", "any", "count_nonzero")],
    *[along(name) for name in ("nansum", "amax")],
    *[along(name, order=0) for name in ("argmin", "all")],
    function("aminmax", kwargs={"dim": 1}, order=0),
    function("sort", kwargs={"stable": True}, integers=True),
    function("argsort", kwargs={"stable": True}, order=0),
    along("topk", 3),
    along("kthvalue", 3),
    along("norm", 2),
    function("norm", args=(3.0, 0), label="cubic"),
    function("softmax", args=(0,), label="columns"),
    function("min", empty=False),
    function("median", label="overall", empty=False),
    function("var_mean", args=(0,), empty=False),
    function("std", empty=False),
    function("std_mean", empty=False),
    function("var", args=(0,), empty=False),
    function("dist", MATRIX, ROW),
    function("pdist", order=1, empty=False),
    function("quantile", args=(0.3, 1), empty=False),
    function("diff", integers=True),
    function("trapezoid", MATRIX, ROW),
    function("gradient", kwargs={"spacing": 0.5}, empty=False),
    function("histogramdd", Input((ELEMENTS, 2)), args=(3,), order=0, empty=False, mappable=False),
    function("trace"),
    function("cdist", MATRIX, Input((7, COLUMNS)), order=1, invalid=(lambda library, a, b: library.cdist(a, b.t()),)),
    function("histc", kwargs={"bins": 7, "min": -1, "max": 1}, order=0),
    function("bincount", MANY_LABELS, order=0, mappable=False),
    function("unique", MANY_LABELS, kwargs={"return_inverse": True, "return_counts": True}, order=0, mappable=False),
    Record("searchsorted", lambda library, x, row: library.searchsorted(row.sort().values, x), (MATRIX, ROW), order=0),
    Record(
        "bucketize", lambda library, x, row: library.bucketize(x, row.sort()[0], right=True), (MATRIX, ROW), order=0
    ),
    loss("cross_entropy", MATRIX, LABELS),
    loss("linear_cross_entropy", Input((ROWS, 4)), Input((COLUMNS, 4)), LABELS),
    function(
        "nn.functional.multilabel_margin_loss", MATRIX, Input(low=-1, high=COLUMNS, dtype="int64"), order=1, empty=False
    ),
    loss("nll_loss", MATRIX, LABELS, reduction="none"),
    *[loss(name, MATRIX, MATRIX) for name in ("mse_loss", "huber_loss", "cosine_similarity", "pairwise_distance")],
    function("nn.functional.l1_loss", MATRIX, MATRIX, order=1),
    loss("smooth_l1_loss", MATRIX, MATRIX, beta=0.5),
    loss("binary_cross_entropy", PROBABILITY, PROBABILITY),
    loss("binary_cross_entropy_with_logits", MATRIX, PROBABILITY),
    loss("kl_div", MATRIX, PROBABILITY, reduction="sum"),
    loss("poisson_nll_loss", MATRIX, POSITIVE, full=True),
    loss("gaussian_nll_loss", MATRIX, MATRIX, POSITIVE),
    loss("margin_ranking_loss", MATRIX, MATRIX, MATRIX),
    loss("triplet_margin_loss", MATRIX, MATRIX, MATRIX, swap=True),
    loss("normalize", MATRIX),
    Record(
        "layer_norm", lambda library, x, w, b: library.nn.functional.layer_norm(x, w.shape, w, b), (MATRIX, ROW, ROW)
    ),
    Record(
        "batch_norm",
        lambda library, x, w, b: library.nn.functional.batch_norm(x, None, None, w, b, training=True),
        (MATRIX, ROW, ROW),
        empty=False,
    ),
]
