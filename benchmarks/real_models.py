"""Models at the sizes that people train and run on CPUs, with random weights."""

from typing import NamedTuple

from benchmarks.library import F, nn, torch


class Apply(nn.Module):
    """`function(x, *parts)`, with the parts registered."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def residual(*layers):
    return Apply(lambda x, inner: x + inner(x), nn.Sequential(*layers))


def attention(width, heads, causal=False):
    def attend(x, query, key, value, mix):
        q, k, v = (part(x).unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
        return mix(F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2))

    return Apply(attend, *[nn.Linear(width, width) for _ in range(4)])


def transformer(width, heads, depth, dropout=0.0, causal=False):
    layers = []
    for _ in range(depth):
        wide = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers.append(residual(nn.LayerNorm(width), attention(width, heads, causal), nn.Dropout(dropout)))
        layers.append(residual(nn.LayerNorm(width), *wide, nn.Dropout(dropout)))
    return nn.Sequential(*layers)


def pooled(width, classes):
    return Apply(lambda x, head: head(x.mean(1)), nn.Linear(width, classes))


def conv(n_in, n_out, size, stride=1, groups=1, activation=nn.ReLU):
    layer = nn.Conv2d(n_in, n_out, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(n_out), activation())


def classifier(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)


def bert(width=768, heads=12):
    return nn.Sequential(nn.Embedding(30522, width), transformer(width, heads, 6, 0.1), pooled(width, 2))


def resnet50():
    layers, n_in = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for i in range(count):
            stride = 2 if i == 0 and width > 64 else 1
            last = conv(width, 4 * width, 1, activation=nn.Identity)
            path = nn.Sequential(conv(n_in, width, 1), conv(width, width, 3, stride), last)
            skip = nn.Identity() if i else conv(n_in, 4 * width, 1, stride, activation=nn.Identity)
            layers.append(Apply(lambda x, path, skip: F.relu(path(x) + skip(x)), path, skip))
            n_in = 4 * width
    return nn.Sequential(*layers, *classifier(2048))


def mobilenet():
    layers, n_in = [conv(3, 16, 3, 2)], 16
    for width, count, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        for i in range(count):
            wide = 6 * n_in
            block = conv(n_in, wide, 1, activation=nn.ReLU6), conv(wide, wide, 3, 1 if i else stride, wide, nn.ReLU6)
            block += (conv(wide, width, 1, activation=nn.Identity),)
            layers.append(residual(*block) if i else nn.Sequential(*block))
            n_in = width
    return nn.Sequential(*layers, conv(320, 1280, 1), *classifier(1280))


def vit():
    patches = Apply(lambda x, cut: cut(x).flatten(2).mT, nn.Conv2d(3, 192, 16, 16))
    return nn.Sequential(patches, transformer(192, 3, 12), pooled(192, 1000))


def lstm():
    layers = Apply(lambda x, rnn: rnn(x)[0], nn.LSTM(650, 650, 2, batch_first=True))
    return nn.Sequential(nn.Embedding(10000, 650), layers, nn.Linear(650, 10000))


def text_cnn():
    def read(x, *filters):
        return torch.cat([each(x.unsqueeze(1)).relu().squeeze(3).amax(2) for each in filters], 1)

    filters = [nn.Conv2d(1, 100, (words, 128)) for words in (3, 4, 5)]
    return nn.Sequential(nn.Embedding(5000, 128), Apply(read, *filters), nn.Linear(300, 2))


def language_model(dtype):
    """Given one token, it reads every weight once: what a step of text generation costs."""
    layers = nn.Embedding(49152, 576), transformer(576, 9, 20, causal=True), nn.Linear(576, 49152)
    return nn.Sequential(*layers).to(dtype)


def images(count):
    return torch.randn(count, 3, 224, 224)


def tokens(*shape, words=5000):
    return torch.randint(words, shape)


class Job(NamedTuple):
    """Training if there are labels, and otherwise inference."""

    model: nn.Module
    input: torch.Tensor
    labels: torch.Tensor | None = None
    optimizer: str = "AdamW"
    lr: float = 1e-5


JOBS = {
    "bert_train": lambda: Job(bert(), tokens(8, 64), tokens(8, words=2)),
    "bert_infer": lambda: Job(bert(), tokens(8, 64)),
    "minilm_query": lambda: Job(bert(384), tokens(1, 24)),
    "vit_train": lambda: Job(vit(), images(4), tokens(4, words=1000)),
    "resnet50_train": lambda: Job(resnet50(), images(4), tokens(4, words=1000), "SGD"),
    "resnet50_infer": lambda: Job(resnet50(), images(1)),
    "mobilenet_train": lambda: Job(mobilenet(), images(8), tokens(8, words=1000), "SGD"),
    "mobilenet_infer": lambda: Job(mobilenet(), images(1)),
    "lstm_train": lambda: Job(lstm(), tokens(20, 35), tokens(20, 35), "SGD", 0.1),
    "text_cnn_train": lambda: Job(text_cnn(), tokens(16, 40), tokens(16, words=2)),
    "token_float32": lambda: Job(language_model(torch.float32), tokens(1, 1)),
    "token_bfloat16": lambda: Job(language_model(torch.bfloat16), tokens(1, 1)),
}
