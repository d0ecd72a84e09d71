"""Workers that import `torch` for themselves, and write to a shared tensor."""

import multiprocessing
import sys

import torch.backends.cudnn
import torch.multiprocessing as mp
import torch.nn.functional as F
import torch.onnx


def fill(index, shared):
    shared[index] = index + 1


class Answer(list):
    """A class of the program's own, for a worker to send back."""


def library(x):
    return torch.__version__.partition("+")[2], Answer(F.relu(x).tolist())


if __name__ == "__main__":
    print(sys.argv[1:], torch.__version__ >= "2.9")
    shared = torch.zeros(2).share_memory_()
    mp.spawn(fill, (shared,), nprocs=2)
    print(shared)
    for method in multiprocessing.get_all_start_methods():
        with mp.get_context(method).Pool(1) as pool:
            print(*pool.apply(library, (torch.tensor([-1, 1]),)))
    sys.exit(3)
