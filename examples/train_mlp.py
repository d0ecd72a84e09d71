"""Train a multilayer perceptron to classify images, and print its accuracy on the test set.

python examples/train_mlp.py               # scikit-learn's 8x8 digits
python examples/train_mlp.py --data DIR    # MNIST or Fashion-MNIST, as IDX files, gzipped or not
mpiexec -n 2 python examples/train_mlp.py --distributed
"""

import argparse
import sys
import time
from pathlib import Path

from tqdm import tqdm

import numbagrad as torch
from numbagrad import nn
from numbagrad.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split
from numbagrad.vision.idx import read_idx


def load_digits():
    from sklearn import datasets

    images, labels = datasets.load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(images, dtype=torch.float32) / 16, torch.tensor(labels))
    return [TensorDataset(*part[:]) for part in random_split(digits, [0.8, 0.2])]


def read(directory, name):
    for path in (directory / name, directory / f"{name}.gz"):
        if path.exists():
            return read_idx(path)
    raise FileNotFoundError(f"{directory} has neither {name} nor {name}.gz")


def load_idx(directory, part):
    images, labels = read(directory, f"{part}-images-idx3-ubyte"), read(directory, f"{part}-labels-idx1-ubyte")
    if images.ndim != 3 or labels.shape != images.shape[:1] or not images.numel():
        raise ValueError(
            f"{part}: expected images with a label each, but got {list(images.shape)}, {list(labels.shape)}"
        )
    return TensorDataset(images.flatten(1) / 255, labels.long())


def load(directory):
    if directory is None:
        return load_digits()
    train, test = load_idx(directory, "train"), load_idx(directory, "t10k")
    if len(train[0][0]) != len(test[0][0]):
        raise ValueError(f"training images have {len(train[0][0])} pixels, but test images have {len(test[0][0])}")
    return train, test


def train_epoch(model, optimizer, loader, progress):
    """Returns the mean loss."""
    total = 0.0
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.item()
        progress.update()
    return total / len(loader)


@torch.no_grad()
def accuracy(model, dataset):
    correct = sum((model(images).argmax(1) == labels).sum().item() for images, labels in DataLoader(dataset, 1000))
    return correct / len(dataset)


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a directory of MNIST-format IDX files")
    parser.add_argument("--epochs", type=positive, help="default: 30 for the digits, 5 with --data")
    parser.add_argument("--batch-size", type=positive, default=128)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--distributed", action="store_true", help="share the data among the ranks of mpiexec")
    args = parser.parse_args()

    if args.distributed:
        torch.distributed.init_process_group()
    torch.manual_seed(args.seed)
    try:
        train, test = load(args.data)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    pixels, classes = train.tensors[0].shape[1], train.tensors[1].max().item() + 1
    model = nn.Sequential(nn.Linear(pixels, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, classes))
    sampler, rank = None, 0
    if args.distributed:
        model = nn.parallel.DistributedDataParallel(model)
        sampler, rank = DistributedSampler(train, seed=args.seed), torch.distributed.get_rank()
    optimizer = torch.optim.Adam(model.parameters(), args.lr)
    loader = DataLoader(train, args.batch_size, shuffle=sampler is None, sampler=sampler)

    epochs, start = args.epochs or (5 if args.data else 30), time.perf_counter()
    with tqdm(total=epochs * len(loader), unit="step", disable=rank > 0) as progress:
        for epoch in range(1, epochs + 1):
            if sampler is not None:
                sampler.set_epoch(epoch)
            loss = train_epoch(model, optimizer, loader, progress)
            progress.set_postfix(epoch=epoch, loss=f"{loss:.4f}", refresh=False)
    if rank == 0:
        print(f"trained for {epochs} epochs in {time.perf_counter() - start:.2f} s, final loss {loss:.4f}")
        print(f"test accuracy: {accuracy(model, test):.2%}")


if __name__ == "__main__":
    main()
