from tests.records import COLUMNS, MATRIX, ROW, ROWS, Input, function

RECORDS = [
    function(
        "matmul",
        MATRIX,
        Input((COLUMNS, 7)),
        integers=True,
        invalid=(lambda _, a, b: a @ a, lambda _, a, b: a @ b.sum()),
    ),
    function("matmul", MATRIX, ROW, label="vector"),
    function("matmul", Input((2, ROWS, COLUMNS)), Input((COLUMNS, 7)), label="folded"),
    function("matmul", Input((2, 1, 2, ROWS, COLUMNS)), Input((3, 1, COLUMNS, 7)), label="broadcast"),
]
