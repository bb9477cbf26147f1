"""Loading a whole batch in one step, where the data set allows it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset


class Samples(Dataset):
    """All the samples of a benchmark. Its experiences are subsets, which keep their place here in `rows`.

    `collate([self[i] for i in rows])` and `batch(rows)` give models the same input.
    """

    device = torch.device("cpu")

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        raise NotImplementedError

    def join(self, xs: Sequence[Any], ys: Sequence[Any]) -> tuple[Any, Any]:
        """Make a batch of single samples."""
        return torch.stack(list(xs)), torch.stack(list(ys))

    def batch(self, rows: Tensor) -> tuple[Any, Any]:
        return self.join(*zip(*(self[row] for row in rows.tolist()), strict=True))

    def collate(self, samples: Sequence[Sequence[Any]]) -> list[Any]:
        xs, ys, *rest = zip(*samples, strict=True)
        return [*self.join(xs, ys), *(torch.utils.data.default_collate(list(field)) for field in rest)]

    def move(self, device: torch.device) -> None:
        """Keep the stored tensors on a GPU, if they take less than half of its free memory."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        if tensors and sum(value.nbytes for value in tensors.values()) < torch.cuda.mem_get_info(device)[0] / 2:
            vars(self).update({name: value.to(device) for name, value in tensors.items()}, device=device)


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
        self.batches = None if samples is None else _Batches(samples, datasets)
        on_host = samples is None or samples.device.type == "cpu"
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
