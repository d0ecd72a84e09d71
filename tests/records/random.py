from tests.records import COLUMNS, MATRIX, POSITIVE, ROWS, Input, Record, function

PROBABILITY = Input(low=0.0, high=1.0)


def fill(name, *args, **options):
    return Record(name, lambda t, x: getattr(t.empty_like(x), name)(*args), order=0, **options)


RECORDS = [
    Record("rand", lambda t, x: t.rand(x.shape, dtype=x.dtype), order=0),
    Record("randn", lambda t, x: t.randn(x.shape, dtype=x.dtype), order=0),
    Record("randint", lambda t, x: t.randint(-3, 50, x.shape), order=0, invalid=(lambda t, x: t.randint(0, (2,)),)),
    Record("randperm", lambda t, x: t.randperm(x.numel()), order=0, invalid=(lambda t, x: t.randperm(-1),)),
    function("rand_like", order=0, invalid=(lambda t, x: t.rand_like(x.long()),)),
    function("randn_like", order=0),
    function("randint_like", args=(7,), order=0),
    fill("uniform_", -1, 3, invalid=(lambda _, x: x.uniform_(1, 0),)),
    fill("normal_", 1, 3, invalid=(lambda _, x: x.normal_(0, -1),)),
    fill("exponential_", 2, invalid=(lambda _, x: x.exponential_(0),)),
    fill("bernoulli_", 0.3, invalid=(lambda _, x: x.bernoulli_(2),)),
    fill("random_", integers=True),
    fill("log_normal_", 0, 1),
    fill("cauchy_"),
    fill("geometric_", 0.2),
    function("normal", MATRIX, POSITIVE, order=0, invalid=(lambda t, x, s: t.normal(x, -s),)),
    function("bernoulli", PROBABILITY, order=0, invalid=(lambda t, p: t.bernoulli(p + 0.5),)),
    function("poisson", Input(low=0.0, high=30.0), order=0, invalid=(lambda t, x: t.poisson(-x),), mappable=False),
    function(
        "multinomial",
        PROBABILITY,
        args=(1,),
        order=0,
        invalid=(
            lambda _, p: (p - 0.5).multinomial(1),
            lambda _, p: (p * 0).multinomial(1),
            lambda _, p: p.multinomial(20),
        ),
    ),
    function("multinomial", PROBABILITY, args=(3,), label="distinct", order=0),
    function(
        "multinomial",
        PROBABILITY,
        args=(9, True),
        label="replaced",
        order=0,
        invalid=(lambda _, p: (p * 0).multinomial(2, True),),
    ),
    function("nn.functional.dropout", args=(0.3,), invalid=(lambda t, x: t.nn.functional.dropout(x, 2),)),
    function("nn.functional.dropout1d"),
    function("nn.functional.dropout2d", Input((ROWS, 3, 2, COLUMNS))),
    function("nn.functional.dropout3d", Input((ROWS, 3, 2, COLUMNS))),
    function("nn.functional.alpha_dropout", args=(0.3, True)),
    function("nn.functional.gumbel_softmax", args=(0.5,)),
]
