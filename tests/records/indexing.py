from tests.records import COLUMNS, MASK, MATRIX, ROW, ROWS, Input, Record, function

SOME_ROWS = Input((ROWS,), 0, ROWS, "int64")
SOME_COLUMNS = Input((COLUMNS,), 0, COLUMNS, "int64")
COLUMN_OF_EACH_ROW = Input((ROWS,), 0, COLUMNS, "int64")
ELEMENTS = Input((ROWS, COLUMNS), 0, COLUMNS, "int64")


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def scatter_reduce(reduce, include_self):
    return Record(
        f"scatter_reduce-{reduce}-{include_self}",
        lambda _, x, i, src: x.scatter_reduce(1, i, src, reduce, include_self=include_self),
        (MATRIX, ELEMENTS, MATRIX),
        order=1 if reduce == "prod" else 2,
    )


RECORDS = [
    Record(
        "__getitem__-view",
        lambda _, x: x[1:, None, ..., ::2] * x[1:, -1, None, None],
        invalid=(lambda _, x: x[5], lambda _, x: x[:, -20], lambda _, x: x[0, 0, 0], lambda _, x: x[::-1]),
    ),
    Record(
        "__getitem__-rows",
        lambda _, x, i: x[i],
        (MATRIX, SOME_ROWS),
        integers=True,
        invalid=(lambda _, x, i: x[i + 5], lambda _, x, i: x[x], lambda _, x, i: x[i, i[:2]], lambda _, x, i: x[1.0]),
    ),
    Record("__getitem__-pairs", lambda _, x, i, j: x[i, j], (MATRIX, SOME_ROWS, COLUMN_OF_EACH_ROW)),
    Record(
        "__getitem__-mask", lambda _, x, m: x[m], (MATRIX, MASK), invalid=(lambda _, x, m: x[m[1:]],), mappable=False
    ),
    Record("__setitem__-view", lambda _, x, row: assigned(x, slice(1, None), row), (MATRIX, ROW)),
    Record(
        "__setitem__-rows",
        lambda _, x, i, row: assigned(x, i, -1) + assigned(x, range(len(x) // 2), row),
        (MATRIX, SOME_ROWS, ROW),
        invalid=(lambda _, x, i, row: assigned(x, i, row[1:]), lambda _, x, i, row: assigned(x, i, row.double())),
    ),
    Record("__setitem__-mask", lambda _, x, m: assigned(x, m, 2), (MATRIX, MASK)),
    Record("index_put", lambda _, x, i, y: x.index_put((i,), y, accumulate=True), (MATRIX, SOME_ROWS, MATRIX)),
    Record(
        "gather",
        lambda _, x, i: x.gather(1, i),
        (MATRIX, ELEMENTS),
        invalid=(lambda _, x, i: x.gather(0, i), lambda _, x, i: x.gather(1, i[0]), lambda _, x, i: x.gather(1, -i)),
    ),
    Record("take_along_dim", lambda _, x, j: x.take_along_dim(j[None], 1), (MATRIX, SOME_COLUMNS)),
    Record("take", lambda _, x, i: x.take(i), (MATRIX, ELEMENTS)),
    Record("scatter", lambda _, x, i, y: x.scatter(1, i, y), (MATRIX, ELEMENTS, MATRIX), order=0),
    Record("scatter-value", lambda _, x, i: x.scatter(1, i, 3), (MATRIX, ELEMENTS)),
    Record("scatter_add", lambda _, x, i, y: x.scatter_add(1, i, y), (MATRIX, ELEMENTS, MATRIX), integers=True),
    *[
        scatter_reduce(reduce, own)
        for reduce, own in (("mean", False), ("prod", True), ("amax", False), ("amin", True))
    ],
    Record("index_select", lambda _, x, i: x.index_select(0, i), (MATRIX, SOME_ROWS)),
    Record("index_select-columns", lambda _, x, j: x.index_select(1, j), (MATRIX, SOME_COLUMNS)),
    Record("index_add", lambda _, x, i, y: x.index_add(0, i, y), (MATRIX, SOME_ROWS, MATRIX)),
    Record("index_copy", lambda t, x, y: x.index_copy(0, t.arange(len(x)).flip(0), y), (MATRIX, MATRIX)),
    Record("index_fill", lambda _, x, i: x.index_fill(0, i, -1), (MATRIX, SOME_ROWS)),
    function("masked_select", MATRIX, MASK, mappable=False),
    function(
        "masked_scatter", MATRIX, MASK, MATRIX, invalid=(lambda _, x, m, y: x.masked_scatter(m, y[0]),), mappable=False
    ),
    function("nonzero", MASK, order=0, mappable=False),
    function("argwhere", order=0, mappable=False),
    function("nonzero_static", MASK, kwargs={"size": 7}, order=0, mappable=False, empty=False),
    function("nn.functional.embedding", SOME_ROWS, MATRIX),
    Record(
        "nn.functional.one_hot",
        lambda t, x, j: t.nn.functional.one_hot(j, x.shape[1]),
        (MATRIX, COLUMN_OF_EACH_ROW),
        order=0,
        invalid=(lambda t, x, j: t.nn.functional.one_hot(j, 2), lambda t, x, j: t.nn.functional.one_hot(x, 2)),
    ),
]
