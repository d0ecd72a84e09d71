"""The thread pool, and sharing a machine with other threads, processes and libraries."""

import concurrent.futures
import ctypes
import hashlib
import inspect
import multiprocessing
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import nn
from numbagrad.core.plans.code import Code
from numbagrad.core.plans.primitive import forget_plans, primitive
from numbagrad.core.plans.steps import Launch
from numbagrad.runtime import abi, host
from numbagrad.runtime.jit import loader
from tests.runtime import layers
from tests.runtime.children import calling, finish, in_child, on_linux, python, start


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = ng.get_num_threads()
    yield
    ng.set_num_threads(count)


def digest(arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


def train(seed=0, steps=3):
    """A digest of the weights. The products, the loss and the update are all large enough to be split."""
    generator = ng.Generator().manual_seed(seed)
    model = nn.Sequential(nn.Linear(200, 300), nn.ReLU(), nn.Linear(300, 50))
    for parameter in model.parameters():
        parameter.data = ng.randn(parameter.shape, generator=generator)
    optimizer = ng.optim.Adam(model.parameters())
    x, y = ng.randn(130, 200, generator=generator), ng.randint(50, (130,), generator=generator)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        with ng.no_grad():
            assert not model(x).requires_grad
    return digest(parameter.detach() for parameter in model.parameters())


def large_sums():
    ng.manual_seed(0)
    x = ng.randn(701, 1003)
    return digest([x, x.sum(), x.sum(0), x.sum(1), x.var(0), x.T @ x[:, :5], x.softmax(0), x.argmax()])


def products():
    ng.manual_seed(0)
    shapes = [[round(2 ** (10 * x)) for x in ng.rand(3).tolist()] for _ in range(60)]
    pairs = [(ng.randn(m + 20, k), ng.randn(n, k + 1)) for m, n, k in shapes]
    return digest([y for a, b in pairs for y in (a @ b[:, 1:].T, a @ b[:, 1:].T.contiguous(), b[:, 1:] @ a.T)])


def test_results_are_bit_identical_at_any_thread_count():
    found = set()
    for count in (1, 2, 3, 8, 64):
        ng.set_num_threads(count)
        forget_plans()  # some are cut to suit the count
        found.add((train(), large_sums(), products(), *[digest(layers.outcome(ng, name)) for name in layers.NAMES]))
    assert len(found) == 1
    assert abi.state.seated >= 64


def test_set_num_threads():
    ng.set_num_threads(np.int64(3))
    assert ng.get_num_threads() == 3
    ng.set_num_threads(10**30)
    assert ng.get_num_threads() == abi.MAX_THREADS
    for count, error in [(0, RuntimeError), (-1, RuntimeError), (1.5, TypeError), (None, TypeError)]:
        with pytest.raises(error):
            ng.set_num_threads(count)


@pytest.mark.parametrize("setting, count", [("3", 3), (" 5,2", 5), ("0", None), ("-2", None), ("many", None)])
def test_omp_num_threads(setting, count, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    default = host.default_thread_count()
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert host.default_thread_count() == (count or default)


@on_linux
def test_affinity_sets_the_default():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import numbagrad
        print(numbagrad.get_num_threads())
    """
    assert [python(code, OMP_NUM_THREADS=setting) for setting in (None, 3)] == ["1", "3"]


@pytest.mark.parametrize(
    "files, quotas",
    [
        ({}, []),
        ({"cpu.max": "max 100000"}, []),
        ({"cpu.max": "150000 100000", "self": "0::/"}, [2]),
        ({"cpu.max": "5000 100000", "self": "0::/not/mounted"}, [1]),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000", "self": "0::/a/b"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000", "self": "3:cpu:/docker/1"}, [4]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        (
            {f"cpu/{group}/cpu.cfs_period_us": "100000" for group in ("a", "a/b:c", "other")}
            | {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/b:c/cpu.cfs_quota_us": "300000"}
            | {"cpu/other/cpu.cfs_quota_us": "100000", "self": "4:cpu,cpuacct:/a/b:c\n3:cpuset:/other\n0::/other"},
            [3, 2],
        ),
    ],
)
def test_cgroup_quotas(files, quotas, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert host.cgroup_quotas(tmp_path, tmp_path / "self") == quotas


def test_two_threads_of_one_core_count_once(tmp_path):
    for cpu, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(siblings)
    assert [host.physical_cores(tmp_path, cpus) for cpus in ([0, 1, 2, 3], [0, 2], [0, 8, 9])] == [2, 1, 3]


def test_the_size_of_the_second_level_cache(tmp_path):
    assert host.level_2_bytes(tmp_path) in (512 << 10, 1 << 20)
    for index, (level, size) in enumerate([(1, "48K"), (1, "32K"), (2, "1280K"), (3, "30720K")]):
        (cache := tmp_path / f"index{index}").mkdir()
        (cache / "level").write_text(f"{level}\n")
        (cache / "size").write_text(f"{size}\n")
    assert host.level_2_bytes(tmp_path) == 1280 << 10


def test_workers_flush_denormals_just_when_their_caller_does():
    ng.set_num_threads(4)
    x = ng.full((1_000_000,), 1e-30)
    assert ng.set_flush_denormal(True)
    try:
        flushed = x * 1e-10
        built = loader.cached(
            f"half the least normal number {time.time_ns()}", lambda: b"%r" % (sys.float_info.min / 2)
        )
    finally:
        ng.set_flush_denormal(False)
    assert not flushed.any() and (x * 1e-10).all()
    assert float(built) > 0


class Count:
    """A step that adds 1 to each element. It claims to be hard work, so that even a tiny tensor is split."""

    def __init__(self, counts):
        self.writes = (counts,)

    def lower(self, allocate):
        def count(slots, arguments, start, stop, scratch):
            for i in range(start, stop):
                words(words(slots)[0])[i] += 1
            return 0

        from numbagrad.runtime.jit.dialect import llvm_ir, words

        code = Code(loader.address_of, inspect.getsource(Count), lambda: [llvm_ir(count)])
        return [Launch(code, [], self.writes[0].numel, work=1e6)]


@primitive()
def count_in_parts(plan, counts):
    plan.steps.append(Count(counts))
    return counts


def run_regions(regions, threads):
    ng.set_num_threads(threads)
    counts, rng = ng.zeros(37, dtype=ng.int64), random.Random(0)
    for done in range(100, regions + 1, 100):
        for _ in range(100):
            count_in_parts(counts)
        assert (counts.numpy() == done).all()
        if rng.random() < 0.02:
            time.sleep(rng.uniform(0, 0.004))  # about as long as a worker stays awake
    assert abi.state.seated == threads
    assert_every_worker_wakes(threads, lambda: count_in_parts(counts))


def assert_every_worker_wakes(threads, work):
    """The caller would hide a lost wake-up by taking that worker's parts. But the worker would never sleep again."""
    seats = [abi.state.pool + abi.POOL_SEATS + abi.SEAT_BYTES * thread for thread in range(1, threads)]
    flags = [ctypes.c_int64.from_address(seat + abi.SEAT_ASLEEP) for seat in seats]
    for _ in range(2):
        work()
        deadline = time.monotonic() + 100
        while any(flag.value != 1 for flag in flags):
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize("regions", [30_000, pytest.param(5_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("threads", [2, 5])
def test_no_part_and_no_wake_up_is_lost(regions, threads):
    in_child(run_regions, regions, threads)


def test_a_failure_in_any_part_is_raised():
    ng.set_num_threads(4)
    for position in (0, 150_000, 299_999):
        index = ng.zeros(300_000, dtype=ng.int64)
        index[position] = 77
        with pytest.raises((IndexError, RuntimeError), match="77"):
            ng.ones(5).gather(0, index)


def eight_threads_train():
    with concurrent.futures.ThreadPoolExecutor(8) as pool, ng.no_grad():
        together = list(pool.map(train, range(8)))
    assert together == [train(seed) for seed in range(8)]


def forked(work):
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


def fork_after_and_during_regions():
    expected, stop = train(), threading.Event()
    forked(lambda: train() == expected and abi.state.seated == ng.get_num_threads())

    def keep_busy(x):
        while not stop.is_set():
            x @ x

    busy = threading.Thread(target=keep_busy, args=(ng.ones(300, 300),), daemon=True)
    busy.start()
    for _ in range(3):
        forked(lambda: train() == expected)
    stop.set()
    busy.join()


def fork_during_a_compile():
    began = threading.Event()

    def novel_code(delay):
        def build():
            began.set()
            time.sleep(delay)
            return ["define i64 @entry() { ret i64 7 }"]

        return ctypes.CFUNCTYPE(ctypes.c_int64)(loader.address_of(os.urandom(8).hex(), build))()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        compiled = pool.submit(novel_code, 0.1)
        began.wait()
        forked(lambda: novel_code(0) == 7)
        assert compiled.result() == 7


def process_pools(methods):
    expected = [train(seed) for seed in range(2)]
    for method in methods:
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(train, range(2)) == expected
            assert pool.apply(ng.neg, (ng.ones(2),)).tolist() == [-1, -1]


def all_of_it(methods):
    ng.set_num_threads(3 * os.cpu_count())
    eight_threads_train()
    fork_after_and_during_regions()
    fork_during_a_compile()
    process_pools(methods)


def beside_pytorch_and_prange():
    import numba
    import torch

    @numba.njit(parallel=True)
    def total(values):
        result = 0.0
        for i in numba.prange(len(values)):
            result += values[i]
        return result

    def others_work():
        assert (torch.ones(200, 200) @ torch.ones(200, 200)).sum() == 200**3
        assert total(ng.ones(1000).numpy()) == 1000
        return torch.get_num_threads(), numba.get_num_threads()

    counts = others_work()
    all_of_it(["fork"])
    assert others_work() == counts


@on_linux
def test_threads_forks_and_pools():
    in_child(all_of_it, ["fork", "spawn", "forkserver"])


@on_linux
def test_beside_pytorch_and_prange():
    pytest.importorskip("torch")
    in_child(beside_pytorch_and_prange)


def exit_while_busy():
    ng.set_num_threads(4)
    train()
    threading.Thread(target=train, args=(0, 10**9), daemon=True).start()
    time.sleep(0.05)


def test_exit_while_a_daemon_thread_computes():
    in_child(exit_while_busy)


def interrupted(compiled):
    """Each step spends most of its time in native code, and then calls back into Python."""
    x = ng.eye(200)

    def step(x):
        return ng.linalg.inv((x @ x @ x @ x)[:2, :2])

    step = ng.compile(step, fullgraph=True) if compiled else step
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for _ in range(3):
        step(x)
    for _ in range(10):
        try:
            print(flush=True)
            while True:
                assert step(x).tolist() == [[1, 0], [0, 1]]
        except KeyboardInterrupt:
            print(time.process_time(), flush=True)
            input()


@on_linux
@pytest.mark.parametrize("compiled", [False, True])
def test_ctrl_c_is_prompt_and_never_lost(compiled):
    child = start(calling(interrupted, compiled))
    watchdog, times = threading.Timer(300, child.kill), []
    watchdog.start()
    try:
        while child.stdout.readline():
            time.sleep(0.01)
            child.send_signal(signal.SIGINT)
            times.append(float(child.stdout.readline()))
            print(file=child.stdin, flush=True)
    finally:
        watchdog.cancel()
    finish(child)
    assert len(times) == 10
    assert np.diff(times).max() < 1


def interrupt_a_compile():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x, interruptions = ng.ones(9, 9), 0
    for delay in np.geomspace(0.01, 100, 40):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            total = (x @ x).softmax(1).sum().item()
            signal.setitimer(signal.ITIMER_REAL, 0)
            break
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions and total == pytest.approx(9)


@on_linux
@pytest.mark.slow
def test_ctrl_c_during_a_compile_can_be_retried(tmp_path):
    child = start(calling(interrupt_a_compile), NUMBAGRAD_CACHE_DIR=tmp_path)
    errors = child.communicate()[1]
    assert child.returncode == 0, errors
