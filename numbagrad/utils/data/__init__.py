"""Datasets, the orders in which to visit them, and the loader that batches them."""

import sys

from numbagrad.compat import hints, module_paths, stand_ins
from numbagrad.utils.data import collate
from numbagrad.utils.data.collate import default_collate, default_convert
from numbagrad.utils.data.dataloader import DataLoader
from numbagrad.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from numbagrad.utils.data.distributed import DistributedSampler
from numbagrad.utils.data.fetch import get_worker_info
from numbagrad.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

module_paths.also_as(__name__, "_utils _utils.worker")
sys.modules[f"{__name__}._utils.collate"] = collate

module_paths.publish(__name__)
stand_ins.supply(__name__)
functional_datapipe = hints.unchanged
