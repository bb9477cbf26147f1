"""The shape of each feature file and a digest of its first rows, cached so that later runs need not open it."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from ...errors import InputError
from ...files import cache_folder, is_intact, read_json, remove_abandoned, seal, write_text
from ..records import FeatureFile
from .containers import open_features, stamp, store_by_store

FORMAT = 2


class Facts(NamedTuple):
    rows: int
    width: int
    glimpse: str
    """Files with the same contents agree in this."""


def _look(file: FeatureFile) -> Facts:
    rows = open_features(file)
    try:
        start = np.ascontiguousarray(rows[:2], dtype=np.float32).tobytes()
    except InputError:  # A sparse LMDB may start later.
        start = file.key.encode()
    return Facts(rows.shape[0], rows.shape[1], hashlib.sha256(start).hexdigest()[:16])


def facts_of(files: Iterable[FeatureFile], root: Path) -> dict[FeatureFile, Facts]:
    """For those of a data folder's files that can be opened. Whoever needs the others says what is wrong."""
    path = cache_folder() / "facts" / f"{FORMAT}-{hashlib.sha256(bytes(root.absolute())).hexdigest()[:24]}.json"
    known: dict[str, Any] = {}
    with suppress(InputError, OSError):
        remove_abandoned(path.parent)
        known = read_json(path) if is_intact(path) else {}
    facts = {}
    learned = {}
    for file in store_by_store(files):
        name = json.dumps(file.source)
        now = stamp(file.path)
        if now and name in known and known[name][0] == now:
            facts[file] = Facts(*known[name][1])
        elif now:
            with suppress(InputError), np.errstate(over="ignore"):
                facts[file] = _look(file)
                learned[name] = [now, facts[file]]
    if learned:
        with suppress(OSError):  # Filling the feature cache reports a folder that cannot be written.
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                write_text(path, json.dumps(known | learned))
                seal(path)
    return facts
