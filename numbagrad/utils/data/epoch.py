"""A loader's iterators. Programs subclass them and reach into them, so their members have PyTorch's names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from numbagrad.utils.data.fetch import Source
from numbagrad.utils.data.sampler import draw_seed

if TYPE_CHECKING:
    from numbagrad.utils.data.dataloader import DataLoader


class _BaseDataLoaderIter:
    """An epoch's batches. It keeps no reference to its loader, as that cycle would keep workers alive after `del`."""

    def __init__(self, loader: DataLoader[object]) -> None:
        self._dataset, self._index_sampler = loader.dataset, loader._index_sampler
        self._source = Source(
            loader.dataset, loader.collate_fn, loader._auto_collation, loader.drop_last, loader._dataset_kind
        )
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0
        self._base_seed = draw_seed(loader.generator)  # PyTorch draws the workers' seed even when there are none

    def _reset(self, loader: DataLoader[object], first_iter: bool = False) -> None:
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0

    def _next_index(self) -> object:
        return next(self._sampler_iter)

    def _next_data(self) -> object:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def __len__(self) -> int:
        return len(self._index_sampler)


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[object]) -> None:
        if loader.timeout:
            raise AssertionError(f"timeout={loader.timeout} needs num_workers > 0")
        super().__init__(loader)
        self._fetch = self._source.fetcher()

    def _next_data(self) -> object:
        return self._fetch(self._next_index())
