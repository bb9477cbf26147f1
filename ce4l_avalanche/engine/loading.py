"""Loading a whole batch in one step, where the data set allows it."""

import copy
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks.utils.data_loader import MultiDatasetDataLoader
from torch import Tensor
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, Dataset, Subset, default_collate


class Samples(Dataset):
    """The (x, y) of all a benchmark's items, in their order. Experiences are subsets of it.

    A subclass writes `__len__` and `__getitem__`. It writes `join` if samples do not simply stack, and `batch` if
    it can fetch many at once.
    """

    device = torch.device("cpu")
    fixed_shapes = False
    """Set for a GPU, where a batch's shape should not depend on which samples are in it."""
    float_bytes: int | Fraction = 4
    """What a float of a sample would take in a method's memory, with nothing lost."""
    one_row = False
    """Whether all the rows of each sample are copies of one."""
    checksum = 0
    """A CRC-32 of the features, by which a stored run notices that they have changed."""

    resident: "Samples | None" = None
    """A copy on the GPU, which serves whole batches alone. Any other loader may pin its samples, or fork."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        raise NotImplementedError

    def join(self, xs: Sequence[Any], ys: Sequence[Any]) -> tuple[Any, Any]:
        """Make a batch (x, y) of single samples' `xs` and `ys`."""
        return torch.stack(list(xs)), torch.stack(list(ys))

    def batch(self, rows: Tensor) -> tuple[Any, Any]:
        """The batch (x, y) of the samples `rows` [B]. Models must see the same input as from `join`."""
        return self.join(*zip(*(self[row] for row in rows.tolist()), strict=True))

    def features(self, row: int) -> Tensor | None:
        """The stored rows that a sample shows, the same for every seed. A run's ledger keeps a digest of them."""
        return None

    def augmented(self, x: Any) -> Any:
        """A batch's `x` as one step of training sees it. Scoring, routers and memories get it as it is."""
        return x

    def collate(self, samples: Sequence[Sequence[Any]]) -> list[Any]:
        """`join` as a DataLoader's `collate_fn`, for samples (x, y, task label)."""
        xs, ys, *rest = zip(*samples, strict=True)
        targets = [torch.tensor(y) if isinstance(y, int) else y for y in ys]  # Some stock memories keep plain numbers.
        return [*self.join(xs, targets), *(default_collate(list(field)) for field in rest)]

    def move(self, device: torch.device) -> None:
        """Keep a copy of the stored tensors on a GPU, if they take less than half of its free memory."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        if tensors and sum(value.nbytes for value in tensors.values()) < torch.cuda.mem_get_info(device)[0] / 2:
            self.resident = copy.copy(self)
            vars(self.resident).update({name: value.to(device) for name, value in tensors.items()}, device=device)


def _is_plain(data: Any, samples: Samples) -> bool:
    """Whether Avalanche's tree of data sets leads only to `samples`, with no transform on the way."""
    if not hasattr(data, "_datasets"):
        return isinstance(data, Subset) and data.dataset is samples
    groups = (getattr(data, name, None) for name in ("_transform_groups", "_frozen_transform_groups"))
    transformed = any(group is not None and any(group.transform_groups.values()) for group in groups)
    return not transformed and all(_is_plain(child, samples) for child in data._datasets)


def samples_behind(datasets: Sequence[Any]) -> Samples | None:
    """The samples that these Avalanche data sets are untouched subsets of, if there are such."""
    samples = getattr(datasets[0].collate_fn, "__self__", None)
    if not isinstance(samples, Samples):
        return None
    for dataset in datasets:
        fields = [name for name, attribute in dataset._data_attributes.items() if attribute.use_in_getitem]
        if dataset.collate_fn != samples.collate or fields != ["targets_task_labels"] or not hasattr(dataset, "rows"):
            return None
        if not _is_plain(dataset._flat_data, samples):
            return None
    return samples


class _Batches(Dataset):
    def __init__(self, samples: Samples, datasets: Sequence[Any]) -> None:
        self.samples = samples
        self.rows = np.array([row for dataset in datasets for row in dataset.rows], dtype=np.int64)
        self.task_labels = np.array([t for dataset in datasets for t in dataset.targets_task_labels], dtype=np.int64)

    def __getitem__(self, positions: Sequence[int]) -> list[Any]:
        x, y = self.samples.batch(torch.from_numpy(self.rows[positions]))
        return [x, y, torch.from_numpy(self.task_labels[positions])]


def _unchanged(batch: Any) -> Any:
    return batch


class BatchSource:
    """Makes loaders over Avalanche data sets, taken end to end, that follow a given list of batches."""

    def __init__(self, datasets: Sequence[Any], num_workers: int = 0, pin_memory: bool = False) -> None:
        self.datasets = datasets
        samples = samples_behind(datasets)
        self.batches = None if samples is None else _Batches(samples.resident or samples, datasets)
        on_host = samples is None or samples.resident is None
        self.options: dict[str, Any] = {"num_workers": num_workers, "pin_memory": pin_memory} if on_host else {}

    def loader(self, batches: Iterable[list[int]]) -> DataLoader:
        if self.batches is None:
            joined: Dataset = ConcatDataset(self.datasets)
            return DataLoader(joined, batch_sampler=batches, collate_fn=self.datasets[0].collate_fn, **self.options)
        return DataLoader(self.batches, batch_size=None, sampler=batches, collate_fn=_unchanged, **self.options)


def in_batches(positions: Sequence[int], size: int) -> list[list[int]]:
    return [list(positions[start : start + size]) for start in range(0, len(positions), size)]


def read_in_order(dataset: Any, batch_size: int, num_workers: int = 0) -> DataLoader:
    """One pass over an Avalanche data set, without its training transforms."""
    return BatchSource([dataset.eval()], num_workers).loader(in_batches(range(len(dataset)), batch_size))


def datasets_of(loader: Any) -> list[Any]:
    """The data sets behind one of Avalanche's loaders, or behind a plain one."""
    return list(loader.datasets) if isinstance(loader, MultiDatasetDataLoader) else [loader.dataset]


def draw_batches(loader: Any) -> list[list[int]]:
    """The batches that a loader would give in one epoch, as positions in its data sets taken end to end."""
    plain = loader._get_loader() if isinstance(loader, MultiDatasetDataLoader) else loader
    return list(plain.sampler if plain.batch_sampler is None else plain.batch_sampler)


def use_own_collate(loader: Any) -> None:
    """For an experience without task labels, Avalanche makes a plain loader, which ignores how samples are joined."""
    collate = getattr(getattr(loader, "dataset", None), "collate_fn", None)
    if isinstance(getattr(collate, "__self__", None), Samples) and loader.collate_fn is default_collate:
        loader.collate_fn = collate


def load_whole_batches(loader: Any, samples: Samples) -> None:
    """Make one of Avalanche's loaders fetch each batch in one step, if that changes nothing in the batches."""
    if not isinstance(loader, MultiDatasetDataLoader) or not samples_behind(loader.datasets):
        return
    options = loader.loader_kwargs
    if options["collate_fn"] == samples.collate:
        source = BatchSource(loader.datasets, options.get("num_workers", 0), options.get("pin_memory", False))
        loader._make_pytorch_loader = lambda _, batches: source.loader(batches)


def drop_short_batch(loader: Any) -> None:
    """Leave out the short last batch of a single data set, unless it is the only batch."""
    if isinstance(loader, DataLoader) and isinstance(loader.batch_sampler, BatchSampler) and len(loader) > 1:
        loader.batch_sampler.drop_last = True
    if not isinstance(loader, MultiDatasetDataLoader) or len(loader.datasets) != 1:
        return
    full_batches = len(loader.datasets[0]) // loader.batch_sizes[0]
    if full_batches:
        loader.loader_kwargs["drop_last"] = True
        loader.n_iterations = full_batches
