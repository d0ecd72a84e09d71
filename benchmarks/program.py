"""The small programs that `startup.py` times, each in a process of its own. Each prints one number."""

import sys
import time
from pathlib import Path

from benchmarks.library import F, nn, torch

model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)


def train(batch_sizes):
    """Seconds a step."""
    x, y = torch.randn(max(batch_sizes), 784), torch.randint(10, (max(batch_sizes),))
    start = time.perf_counter()
    for size in batch_sizes:
        optimizer.zero_grad()
        F.cross_entropy(model(x[:size]), y[:size]).backward()
        optimizer.step()
    return (time.perf_counter() - start) / len(batch_sizes)


def ten_steps():
    """Peak memory in MiB, where Linux reports it. `getrusage` would count the parent's from before the exec."""
    train([64] * 10)
    status = Path("/proc/self/status")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024 if status.exists() else float("nan")


def new_batch_sizes():
    train([2, 3, 5, 17, 300])
    return train(range(20, 270))


def steady():
    """Seconds a step, over a second that begins when the parent says so."""
    train([64] * 20)
    print("ready", flush=True)
    sys.stdin.readline()
    times, deadline = [], time.perf_counter() + 1
    while time.perf_counter() < deadline:
        times.append(train([64] * 10))
    return sum(times) / len(times)


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
