from tests.records import COLUMNS, ELEMENTS, MATRIX, ROW, ROWS, Input, Record, function

RIGHT, BATCH, FLAT = Input((COLUMNS, 7)), Input((2, ROWS, COLUMNS)), Input((ELEMENTS,))

RECORDS = [
    function("mm", MATRIX, RIGHT, integers=True, invalid=(lambda library, a, b: library.mm(a[0], b),)),
    function("bmm", BATCH, Input((2, COLUMNS, 7)), invalid=(lambda library, a, b: library.bmm(a, b[:1]),)),
    function("mv", MATRIX, ROW, integers=True, invalid=(lambda library, a, b: library.mv(a, b[1:]),)),
    function("dot", FLAT, FLAT, integers=True, invalid=(lambda library, a, b: library.dot(a, b[:1]),)),
    function("inner", MATRIX, Input((3, COLUMNS))),
    function("outer", Input((ROWS,)), ROW, integers=True),
    function("addmm", Input((7,)), MATRIX, RIGHT, integers=True),
    function("baddbmm", Input((ROWS, 1)), BATCH, Input((2, COLUMNS, 7)), kwargs={"beta": 0.5, "alpha": -2}),
    function("tensordot", BATCH, Input((COLUMNS, 3, 2)), args=(([0, 2], [2, 0]),), integers=True),
    Record("kron", lambda library, a, b: library.kron(a.contiguous(), b.contiguous()), (MATRIX, Input((2, 1, 3)))),
    function("cross", Input((ROWS, COLUMNS, 3)), Input((1, COLUMNS, 3)), args=(2,), integers=True),
    function("cov", empty=False),
    Record("__rmatmul__", lambda library, a, b: b.__rmatmul__(a), (MATRIX, RIGHT)),
    function("nn.functional.bilinear", MATRIX, Input((ROWS, 3)), Input((4, COLUMNS, 3)), Input((4,)), empty=False),
    Record(
        "einsum-tiny",
        lambda library, a, b: library.einsum("nij,nj->ni", a, b),
        (Input((ELEMENTS, 2, 3)), Input((ELEMENTS, 3))),
    ),
    Record("einsum", lambda library, a, b: library.einsum("bij,jk->kbi", a, b), (BATCH, RIGHT), integers=True),
    function(
        "matmul",
        MATRIX,
        Input((COLUMNS, 7)),
        integers=True,
        invalid=(lambda _, a, b: a @ a, lambda _, a, b: a @ b.sum()),
    ),
    function("matmul", MATRIX, ROW, label="vector"),
    function("matmul", BATCH, ROW, label="batch-vector"),
    function("matmul", Input((ROWS,)), BATCH, label="vector-batch"),
    function("matmul", ROW, ROW, label="vectors"),
    function("matmul", Input((2, ROWS, COLUMNS)), Input((COLUMNS, 7)), label="folded"),
    function("matmul", Input((2, 1, 2, ROWS, COLUMNS)), Input((3, 1, COLUMNS, 7)), label="broadcast"),
]
