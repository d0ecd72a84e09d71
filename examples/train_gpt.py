"""Train a character-level GPT on a text file, and print a sample of what it has learned.

python examples/train_gpt.py book.txt --steps 2000
"""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

import numbagrad as torch
import numbagrad.nn.functional as F
from numbagrad import nn


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (z.unflatten(2, (self.heads, -1)).transpose(1, 2) for z in self.qkv(self.norm1(x)).chunk(3, dim=2))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self, vocabulary, context, width, heads, layers):
        super().__init__()
        self.context = context
        self.token = nn.Embedding(vocabulary, width)
        self.position = nn.Parameter(torch.zeros(context, width))
        self.blocks = nn.Sequential(*[Block(width, heads) for _ in range(layers)])
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)
        for table in (self.token.weight, self.position):
            nn.init.normal_(table, std=0.02)

    def forward(self, tokens):
        x = self.token(tokens) + self.position[: tokens.size(1)]
        return self.head(self.norm(self.blocks(x)))

    @torch.no_grad()
    def generate(self, tokens, count, temperature=0.8):
        for _ in range(count):
            logits = self(tokens[None, -self.context :])[0, -1]
            tokens = torch.cat([tokens, torch.multinomial(F.softmax(logits / temperature, dim=0), 1)])
        return tokens


def random_windows(tokens, count, context):
    return tokens[torch.randint(len(tokens) - context, (count, 1)) + torch.arange(context + 1)]


def loss_on(model, windows):
    """How badly the model predicts each character from those before it."""
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def train(model, tokens, args):
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps, args.lr / 10)

    def step(windows):
        optimizer.zero_grad()
        loss = loss_on(model, windows)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    step = torch.compile(step) if args.compile else step
    for _ in (progress := tqdm(range(args.steps), unit="step")):
        progress.set_postfix(loss=f"{step(random_windows(tokens, args.batch_size, args.context)):.3f}", refresh=False)
        schedule.step()


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="text in UTF-8")
    sizes = {"steps": 1000, "batch-size": 12, "context": 64, "width": 128, "heads": 4, "layers": 4, "sample": 400}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help="default: %(default)s")
    parser.add_argument("--lr", type=float, default=2e-3, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="run each step as one native call")
    args = parser.parse_args()
    if args.width % args.heads:
        parser.error(f"--width {args.width} is not a multiple of --heads {args.heads}")
    return args


def main():
    args = parse_arguments()
    try:
        text = args.file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"cannot read {args.file} as UTF-8 text: {error}")
    held_out = len(text) // 10
    if held_out <= args.context:
        sys.exit(f"{args.file} has {len(text)} characters, but --context {args.context} needs {10 * args.context + 10}")
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    tokens = torch.tensor([codes[character] for character in text])

    torch.manual_seed(args.seed)
    model = GPT(len(alphabet), args.context, args.width, args.heads, args.layers)
    size = sum(parameter.numel() for parameter in model.parameters())
    print(f"{len(text):,} characters of {len(alphabet)} kinds; {size:,} parameters")
    train(model, tokens[:-held_out], args)
    with torch.no_grad():
        print(f"validation loss {loss_on(model, random_windows(tokens[-held_out:], 128, args.context)):.3f}\n")
    print("".join(alphabet[code] for code in model.generate(tokens[:1], args.sample).tolist()))


if __name__ == "__main__":
    main()
