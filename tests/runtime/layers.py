"""Small cases of the tuned kernels, with ragged sizes: each is a function and the shapes of its inputs."""

import numpy as np

import numbagrad


def cases(library):
    F = library.nn.functional

    def lstm(x):
        library.manual_seed(0)
        return library.nn.LSTM(7, 19, bidirectional=True, dtype=x.dtype)(x)[0]

    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def bags(table):
        index, offsets = library.arange(30) * 7 % 11, library.tensor([0, 4, 4, 9])
        return sum(F.embedding_bag(index, table, offsets, mode=mode) for mode in ("mean", "max"))

    def algebra(a):
        square, linalg = a @ a.T / 40 + library.eye(19), library.linalg
        return linalg.cholesky(square) + linalg.inv(square) + linalg.qr(square).Q + linalg.matrix_exp(-square)

    def draws(x):
        library.manual_seed(0)
        return F.dropout(x) * library.randn_like(x) + library.rand_like(x)[library.randperm(len(x))]

    def sparse(x):
        return library.sparse.mm((library.arange(19 * 23).view(19, 23) % 7 // 6).to(x.dtype).to_sparse(), x)

    return {
        "product": (library.matmul, (37, 53), (53, 71)),
        "transposed product": (lambda a, b: a.mT @ b.mT, (3, 53, 37), (3, 71, 53)),
        "skinny product": (lambda a, b: a @ b @ b.T, (1, 131), (131, 3)),
        "product with a thin last row": (F.linear, (13, 300), (40, 300)),
        "product with a thin last column": (F.linear, (20, 300), (130, 300)),
        "product in slices": (lambda a, b: a.T @ b, (515, 19), (515, 23)),
        "product with a bias for each row": (library.addmm, (13, 1), (13, 29), (29, 67)),
        "bags": (bags, (11, 83)),
        "linear": (F.linear, (13, 29), (67, 29), (67,)),
        "maths": (lambda x: (x.exp() + 1).log() * x.sin() + x.tanh() + x.erf(), (1031,)),
        "sums": (lambda x: x.sum(0)[:, :1] + x.sum(1).amax() + x.mean(2).T[:1], (19, 23, 29)),
        "softmax": (lambda x: x.softmax(1) + x.log_softmax(0), (19, 37)),
        "running sum": (lambda x: x.cumsum(1) + x.cumsum(0), (19, 37)),
        "sort": (lambda x: x.sort(1).values[:, :5] + x.topk(5).values, (19, 37)),
        "layer norm": (lambda x, w, b: F.layer_norm(x, (37,), w, b), (11, 37), (37,), (37,)),
        "batch norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), (3, 5, 7, 9), (5,), (5,)),
        "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), (2, 5, 13, 11), (19, 5, 3, 4), (19,)),
        "wide convolution": (lambda x, w: F.conv2d(x, w, padding=1), (4, 35, 17, 19), (37, 35, 3, 3)),
        "patches": (lambda x, w: F.conv2d(x, w, stride=8), (2, 3, 16, 24), (5, 3, 8, 8)),
        "channels last": (
            lambda x, w: F.avg_pool2d(F.max_pool2d(F.conv2d(x.permute(0, 3, 1, 2), w, groups=19), 2, 1), 3),
            (2, 49, 45, 19),
            (19, 1, 3, 3),
        ),
        "large pooling": (lambda x: F.adaptive_max_pool2d(x, 2) + F.avg_pool2d(x, (60, 35)), (7, 121, 79)),
        "pointwise convolution": (F.conv2d, (2, 19, 7, 5), (21, 19, 1, 1)),
        "depthwise convolution": (lambda x, w: F.conv2d(x, w, padding=1, groups=9), (2, 9, 11, 21), (9, 1, 3, 3)),
        "strided depthwise convolution": (
            lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 19),
            (2, 19, 9, 12),
            (19, 1, 3, 3),
        ),
        "convolution across rows": (F.conv2d, (2, 1, 9, 37), (7, 1, 3, 37)),
        "convolution with long strides": (lambda x, w: F.conv2d(x, w, None, 6, 3), (2, 9, 21, 23), (11, 9, 7, 7)),
        "deep convolution": (lambda x, w: F.conv2d(x, w, padding=1), (2, 141, 14, 15), (139, 141, 3, 3)),
        "transposed convolution": (lambda x, w: F.conv_transpose1d(x, w, stride=2), (2, 5, 21), (5, 7, 3)),
        "pooling": (lambda x: F.max_pool2d(x, 2) + F.avg_pool2d(x, 3, 2, 1)[..., :6, :10], (2, 3, 13, 21)),
        "interpolation": (lambda x: F.interpolate(x, (9, 23), mode="bilinear"), (2, 3, 5, 11)),
        "attention": (attention, (2, 3, 37, 10), (2, 3, 37, 10), (2, 3, 37, 10)),
        "attention of one query": (F.scaled_dot_product_attention, (2, 3, 1, 10), (2, 3, 37, 10), (2, 3, 37, 21)),
        "lstm": (lstm, (5, 13, 7)),
        "linear algebra": (algebra, (19, 23)),
        "fourier": (lambda x: library.fft.irfft(library.fft.rfft(x) ** 2) / 30, (5, 60)),
        "indexing": (lambda x: x[[3, 1, 3]].gather(1, x[:3].argsort(1)), (19, 23)),
        "draws": (draws, (19, 23)),
        "sparse": (sparse, (23, 5)),
        "special": (lambda x: library.special.digamma(x * x + 1) + library.special.i0e(x), (131,)),
    }


NAMES = list(cases(numbagrad))


def outcome(library, name, dtype="float32"):
    """The result and its inputs' gradients, as arrays."""
    function, *shapes = cases(library)[name]
    rng = np.random.default_rng(0)

    def random(shape):
        return library.from_numpy(rng.standard_normal(shape).astype(dtype))

    inputs = [random(shape).requires_grad_() for shape in shapes]
    result = function(*inputs)
    return [x.detach().numpy() for x in (result, *library.autograd.grad(result, inputs, random(result.shape)))]
