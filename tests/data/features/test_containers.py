"""Features in every container, and the cache that is filled from them."""

import pickle
import re
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from safetensors.numpy import save_file

from ce4l_avalanche import InputError
from ce4l_avalanche.data import FeatureFile
from ce4l_avalanche.data.features import cache
from ce4l_avalanche.data.features.containers import open_features
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.experiment import load_run

from containers import by_frame, take_out, write_hdf5, write_lmdb, write_matlab_7_3
from helpers import SCENARIOS, run_arguments


def with_links(root, arrays):
    names = {f"blobs/{n}": rows for n, rows in enumerate(arrays.values())}
    links = {
        f"{top}{name}": h5py.SoftLink(f"/blobs/{n}") for n, name in enumerate(arrays) for top in ("train/", "all/")
    }
    write_hdf5(root / "features.h5", names | links | {"train/root": h5py.SoftLink("/")})


def with_leftovers(root, arrays):
    write_hdf5(root / "features/all.h5", arrays)
    (root / "features/__MACOSX").mkdir()
    for name in ("._all.h5", "__MACOSX/._all.h5", "Thumbs.db", "~$all.h5", "all.h5:Zone.Identifier", "._t0_ego0.npy"):
        (root / "features" / name).write_bytes(bytes(64))


def each(suffix, write):
    return lambda root, arrays: [write(root / "features" / f"{name}{suffix}", rows) for name, rows in arrays.items()]


CONTAINERS = {
    "npz each": each(".npz", lambda path, rows: np.savez_compressed(path, feats=rows[None])),
    "npy with spare axes": each(".npy", lambda path, rows: np.save(path, rows[:, :, None, None])),
    "hdf5 each": each(".H5", lambda path, rows: write_hdf5(path, {"data": rows[:, None]})),
    "safetensors each": each(".safetensors", lambda path, rows: save_file({"x": rows}, path)),
    "dictionary each": each(".pt", lambda path, rows: torch.save({"x": torch.tensor(rows), "fps": 2}, path)),
    "one npz": lambda root, arrays: np.savez(root / "features.npz", **arrays),
    "one hdf5": lambda root, arrays: write_hdf5(root / "features.h5", arrays),
    "hdf5 groups": lambda root, a: write_hdf5(root / "features/c3d.hdf5", {f"{n}/c3d": r for n, r in a.items()}),
    "one safetensors": lambda root, arrays: save_file(arrays, root / "features/all.safetensors"),
    "one dictionary": lambda root, a: torch.save(
        {f"{n}.mp4": torch.tensor(r) for n, r in a.items()}, root / "features.pt"
    ),
    "matlab each": each(".mat", lambda path, rows: scipy.io.savemat(path, {"X": rows}, do_compression=True)),
    "matlab 7.3 each": each(".mat", lambda path, rows: write_matlab_7_3(path, {"features": rows, "t": rows[:, :1]})),
    "one matlab": lambda root, arrays: scipy.io.savemat(root / "features.mat", arrays),
    "npz with times": each(".npz", lambda path, rows: np.savez(path, rows[:, :2], features=rows)),
    "groups with extras": lambda root, a: write_hdf5(
        root / "features.h5",
        {f"test/{n}/{k}": v for n, r in a.items() for k, v in (("features", r), ("picks", r[:, 0]))},
    ),
    "a dictionary for each video": lambda root, a: torch.save(
        {n: {"features": torch.tensor(r), "mask": torch.ones(3)} for n, r in a.items()}, root / "features.pt"
    ),
    "links": with_links,
    "leftovers": with_leftovers,
    "a store for each video": lambda root, a: [
        write_hdf5(root / f"features/shard{n}.h5", {name: a[name]}) for n, name in enumerate(a)
    ],
    "lmdb without padding": lambda root, arrays: write_lmdb(root / "features", by_frame(arrays, "{}_{}")),
    "lmdb": lambda root, arrays: write_lmdb(root / "features", by_frame(arrays)),
    "lmdb from 0": lambda root, arrays: write_lmdb(root / "features.lmdb", by_frame(arrays, "{}/{:06d}", 0)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_rows(own, container):
    CONTAINERS[container](own, arrays := take_out(own))
    found = {video.name: open_features(video.features)[:] for video in open_layout(own).videos()}
    np.testing.assert_equal(found, arrays)


@pytest.mark.parametrize("container", ["one npz", "hdf5 groups", "matlab 7.3 each", "lmdb"])
@pytest.mark.slow
def test_every_container_gives_the_same_samples(data, own, ce4l, container):
    CONTAINERS[container](own, take_out(own))
    for scenario in ("recognition", "segmentation"):
        found, expected = (SCENARIOS[scenario](folder).test_stream for folder in (own, data))
        for task, same_task in zip(found, expected, strict=True):
            torch.testing.assert_close(list(task.dataset), list(same_task.dataset), atol=0, rtol=0)
    printed = ce4l("check", own)
    assert "recognition: can run" in printed and "no train/test overlap" in printed


def test_a_store_anywhere_and_a_prediction(own, tmp_path, ce4l):
    arrays = take_out(own)
    write_hdf5(tmp_path / "store.h5", arrays)
    ce4l(*run_arguments("recognition", "horizon", own, tmp_path / "run", f"--features={tmp_path}/store.h5"))
    write_hdf5(tmp_path / "new.h5", {"x": arrays["t0_ego2"][:2]})
    assert load_run(tmp_path / "run").predict(tmp_path / "new.h5")[0]["label"] == "step_2"


@pytest.mark.parametrize("seed", range(5))
def test_slices_of_a_sparse_lmdb_against_a_dictionary(tmp_path, seed):
    rng = np.random.default_rng(seed)
    stored = {int(frame): rng.normal(size=3).astype(np.float32) for frame in 2 + rng.integers(1, 9, 40).cumsum()}
    others = {"v_frame_0000000001.jpg": np.ones(3), "v11_frame_0000000001.jpg": np.ones(3)}
    write_lmdb(tmp_path, {f"v1_frame_{frame:010d}.jpg": row for frame, row in stored.items()} | others)
    held = [stored[max((f for f in stored if f <= frame), default=min(stored))] for frame in range(1, max(stored) + 1)]
    for frames, expected in (((), held), ((20, 90), held[19:89])):
        rows = open_features(FeatureFile(tmp_path, key="v1_frame_", frames=frames))
        assert rows.shape == (len(expected), 3)
        for start, stop, step in [(0, 999, 1), *rng.integers([0, 50, 1], [50, 70, 12], (5, 3)).tolist()]:
            assert np.array_equal(rows[start:stop:step], expected[start:stop:step])


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def without_frames(arrays):
    arrays["t0_ego0"] = np.tile(arrays["t0_ego0"], (2, 1))
    return {
        key: row
        for key, row in by_frame(arrays).items()
        if not "t0_ego0_frame_0000000002" < key < "t0_ego0_frame_0000000050"
    }


FAULTS = {
    "not one plain array": lambda root, a: torch.save(dict.fromkeys(a, Bomb()), root / "features.pt"),
    "damaged or not": each(".npz", lambda path, rows: np.savez(path, np.array([Bomb()]))),
    "but holds rgb, flow": each(".npz", lambda path, rows: np.savez(path, rgb=rows, flow=rows)),
    r"shape \[2, ": each(".npz", lambda path, rows: np.savez(path, np.stack([rows, rows]))),
    "both hold the video": lambda root, a: [write_hdf5(root / f"features/{kind}.h5", a) for kind in ("rgb", "flow")],
    "NaN or infinite": lambda root, a: write_hdf5(root / "features.h5", a | {"t0_ego0": a["t0_ego0"] * np.inf}),
    "no features for 1 video": lambda root, a: write_hdf5(root / "features.h5", dict(list(a.items())[1:])),
    "truncated, damaged": lambda root, a: (write_hdf5(root / "features.h5", a), truncate(root / "features.h5")),
    "LMDB is truncated": lambda root, a: (
        write_lmdb(root / "features", by_frame(a)),
        truncate(root / "features/data.mdb"),
    ),
    "no features for frame": lambda root, a: write_lmdb(root / "features", without_frames(a)),
    "astype": lambda root, a: write_lmdb(
        root / "features", {k: row.astype(float).tobytes() for k, row in by_frame(a).items()}
    ),
    "are one frame": lambda root, a: write_lmdb(root / "features", by_frame(a, "{}/{}") | by_frame(a, "{}/{:03d}")),
    "not raw float32": lambda root, a: write_lmdb(root / "features", dict.fromkeys(by_frame(a), pickle.dumps(Bomb()))),
}


@pytest.mark.parametrize("message", FAULTS)
@pytest.mark.slow
def test_a_faulty_container_is_named(own, ce4l, message):
    FAULTS[message](own, take_out(own))
    with pytest.raises(InputError, match=message):
        SCENARIOS["recognition"](own)
    assert re.search(message, ce4l("check", own, code=2))


def test_half_precision_stays_half_and_changes_nothing(own, tmp_path, monkeypatch):
    found = []
    for dtype in (np.float16, np.float32):
        monkeypatch.setenv("CE4L_CACHE", str(tmp_path / dtype.__name__))
        for file in (own / "features").iterdir():
            np.save(file, np.load(file).astype(dtype))
        benchmark = SCENARIOS["segmentation"](own)
        (rows,) = (tmp_path / dtype.__name__).rglob("*.f[13][62]")
        found.append((rows.stat().st_size, benchmark.fingerprint, benchmark.samples[0][0]))
    assert (2 * found[0][0], found[0][1]) == found[1][:2]
    torch.testing.assert_close(found[0][2], found[1][2], atol=0, rtol=0)


def test_a_full_disk_is_refused_before_any_features_are_read(own, monkeypatch):
    needed = 216 * 5 * 12 * 4
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed - 1))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="cache needs"):
        patch.setattr(cache, "resample", pytest.fail)
        SCENARIOS["recognition"](own)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed))
    assert SCENARIOS["recognition"](own).samples.values.nbytes == needed
