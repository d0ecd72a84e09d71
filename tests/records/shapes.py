from tests.records import COLUMNS, MATRIX, ROW, ROWS, Input, Record, function

CUBE = Input((ROWS, 2, COLUMNS))


def record(name, call, *inputs, **options):
    return Record(name, call, inputs or (MATRIX,), **options)


RECORDS = [
    record("T", lambda _, x: x.T),
    record("mT", lambda _, x: x.mT, CUBE, invalid=(lambda _, x: x.flatten().mT, lambda _, x: x.t())),
    record("view", lambda _, x: x.view(1, *x.shape), invalid=(lambda _, x: x.t().view(-1), lambda _, x: x.view(7))),
    record("reshape", lambda _, x: x.reshape(x.shape[::-1]), invalid=(lambda _, x: x.reshape(-1, -1),)),
    function("flatten", CUBE, args=(1,), invalid=(lambda _, x: x.flatten(2, 1), lambda _, x: x.flatten(3))),
    function("unflatten", CUBE, args=(1, (-1, 2)), invalid=(lambda _, x: x.unflatten(1, (3, 1)),)),
    function("squeeze", Input((ROWS, 1, COLUMNS)), invalid=(lambda _, x: x.squeeze(3),)),
    function("unsqueeze", args=(-2,), invalid=(lambda _, x: x.unsqueeze(3),)),
    function("transpose", CUBE, args=(0, 2)),
    function("permute", CUBE, args=((2, 0, 1),), invalid=(lambda _, x: x.permute(0, 0, 1), lambda _, x: x.permute(0))),
    function("movedim", CUBE, args=((0, 1), (2, 0))),
    record("expand", lambda _, x: x.expand(2, -1, -1), invalid=(lambda _, x: x.expand(2, 2),)),
    function("broadcast_tensors", MATRIX, ROW),
    record(
        "as_strided",
        lambda _, x: x.as_strided((3, 4, 2), (2, 3, 0), 1),
        empty=False,
        invalid=(lambda _, x: x.as_strided((96,), (1,)), lambda _, x: x.as_strided((2,), (-1,))),
    ),
    function("narrow", args=(1, 1, 2), invalid=(lambda _, x: x.narrow(1, 18, 2), lambda _, x: x.narrow(1, 20, 0))),
    function("select", args=(1, 2), invalid=(lambda _, x: x.select(1, 19), lambda _, x: x.select(2, 0))),
    function("diagonal", args=(1,), invalid=(lambda _, x: x.diagonal(0, 1, 1),)),
    record("unfold", lambda _, x: x.unfold(1, 3, 2), invalid=(lambda _, x: x.unfold(1, 20, 1),)),
    record("contiguous", lambda _, x: x.t().contiguous(), integers=True),
    function("clone", integers=True),
    record("double", lambda _, x: x.double(), integers=True),
    record("long", lambda _, x: x.long(), order=0),
    record("split", lambda _, x: x.split([1, x.shape[1] - 1], 1), invalid=(lambda _, x: x.split([1, 1]),)),
    function("chunk", args=(3, 1), invalid=(lambda _, x: x.chunk(0),)),
    record("chunk-unused", lambda _, x: x.chunk(3, 1)[1]),
    record("tensor_split", lambda _, x: x.tensor_split([2, 1], 1)),
    function("unbind", CUBE, args=(1,)),
    record(
        "cat",
        lambda lib, a, b: lib.cat([a, b], 1),
        MATRIX,
        MATRIX,
        integers=True,
        invalid=(lambda lib, a, b: lib.cat([a, b.t()]), lambda lib, a, b: lib.cat([]), lambda lib, a, b: lib.cat(a)),
    ),
    record("cat-mixed", lambda lib, x: lib.cat([lib.tensor([]), x, x.double()])),
    record(
        "stack", lambda lib, a, b: lib.stack([a, b]), MATRIX, MATRIX, invalid=(lambda lib, a, b: lib.stack([a, b.T]),)
    ),
    record("column_stack", lambda lib, a, b: lib.column_stack([a, b]), MATRIX, Input((ROWS,))),
    record("repeat", lambda _, x: x.repeat(2, 1, 2), invalid=(lambda _, x: x.repeat(2),)),
    function("repeat_interleave", args=(2, 1), invalid=(lambda _, x: x.repeat_interleave(-1),)),
    function("flip", CUBE, args=((0, 2),), integers=True, invalid=(lambda _, x: x.flip(0, 0),)),
    function("roll", args=((1, -2), (0, 1))),
    function("rot90"),
    function("tril", args=(1,), integers=True, invalid=(lambda _, x: x.flatten().tril(),)),
    function("triu", CUBE),
    function("diag"),
    function("diag_embed", Input((ROWS, 3)), args=(-1,)),
    function("block_diag", MATRIX, ROW),
    function("meshgrid", Input((ROWS,)), ROW, kwargs={"indexing": "xy"}),
    function("cartesian_prod", Input((ROWS,)), ROW),
    record("select_scatter", lambda _, a, b: a.select_scatter(b, 1, 1), MATRIX, Input((ROWS,))),
    record("slice_scatter", lambda _, a, b: a.slice_scatter(b, 1, 0, 3, 2), MATRIX, Input((ROWS, 2))),
    function("renorm", args=(2, 0, 5.0), empty=False),
    function("zeros_like", order=0),
    function("full_like", args=(2.5,), order=0, integers=True),
    record("arange", lambda lib, x: lib.arange(x.numel(), dtype=x.dtype), order=0, integers=True),
    record("linspace", lambda lib, x: lib.linspace(-1, 2, x.numel(), dtype=x.dtype), order=0),
    record("eye", lambda lib, x: lib.eye(*x.shape, dtype=x.dtype), order=0),
]
