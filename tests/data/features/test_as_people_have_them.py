"""Several arrays, other types, suffixes in ids, failed lookups, and the plain train.npz."""

import re
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ByColumn, ContinualRecognition, ContinualSegmentation
from ce4l_avalanche.data import FeatureFile
from ce4l_avalanche.data.features import cache, containers
from ce4l_avalanche.data.features.containers import open_features
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.experiment import load_run

from containers import by_frame, take_out, write_hdf5, write_lmdb, write_matlab_7_3
from helpers import ROOT, results, run_arguments


def rows_of(folder, **options):
    return {video.name: open_features(video.features)[:] for video in open_layout(folder, **options).videos()}


SEVERAL = {
    "files": lambda root, a: [np.savez(root / f"features/{n}.npz", r + 1, flow=r) for n, r in a.items()],
    "a group for each video": lambda root, a: write_hdf5(
        root / "features.h5", {f"{n}/{k}": r + (k == "rgb") for n, r in a.items() for k in ("rgb", "flow")}
    ),
    "a group for each kind": lambda root, a: write_hdf5(
        root / "features.h5", {f"{k}/{n}": r + (k == "rgb") for n, r in a.items() for k in ("rgb", "flow")}
    ),
}


@pytest.mark.parametrize("form", SEVERAL)
def test_of_several_arrays_the_user_names_one(own, form):
    SEVERAL[form](own, arrays := take_out(own))
    np.testing.assert_equal(rows_of(own, feature_key="flow"), arrays)
    for key in (None, "depth"):
        with pytest.raises(InputError, match=r"holds .*flow.*Run\.feature_key"):
            ContinualRecognition(own, feature_key=key)


def test_the_only_array_is_refused_if_another_was_asked_for(tmp_path, own):
    write_hdf5(own / "features.h5", {f"{name}/rgb": rows for name, rows in take_out(own).items()})
    with pytest.raises(InputError, match="named 'flow', but holds t0_ego0/rgb"):
        ContinualRecognition(own, feature_key="flow")


@pytest.mark.parametrize(("wanted", "key"), [("rgb", "rgb"), ("features", None)])
@pytest.mark.parametrize("form", ["{kind}/{video}", "{video}/{kind}"])
def test_no_video_falls_back_on_another_kind_of_features(own, wanted, key, form):
    arrays = {form.format(kind=k, video=v): rows for v, rows in take_out(own).items() for k in (wanted, "flow")}
    del arrays[form.format(kind=wanted, video="t1_ego0")]
    write_hdf5(own / "features.h5", arrays)
    with pytest.raises(InputError, match=f"'t1_ego0': is not one plain array named '{wanted}'"):
        ContinualRecognition(own, feature_key=key)


def test_a_continued_run_knows_its_rows_wherever_they_stand(tmp_path, ce4l):
    write_arrays(tmp_path)
    (first := tmp_path / "first").mkdir()
    for name in ("train.npz", "test.npz"):
        stored = np.load(tmp_path / name)
        np.savez(first / name, **{key: values[stored["labels"] < 4] for key, values in stored.items()})
    ce4l(*run_arguments("recognition", "ncm", first, tmp_path / "old"))
    ce4l(*run_arguments("recognition", "ncm", tmp_path, tmp_path / "whole"))
    assert "Note: 2 classes are new" in ce4l(
        "run", f"--from={tmp_path}/old", f"--data={tmp_path}", f"--out={tmp_path}/new"
    )
    assert results(tmp_path / "new")["headline"] == results(tmp_path / "whole")["headline"]


def test_the_key_reaches_check_the_cache_and_prediction(own, data, tmp_path, ce4l):
    SEVERAL["files"](own, take_out(own))
    assert "recognition: can run" in ce4l("check", own, "--feature-key=flow")
    first, second = (ContinualRecognition(own, feature_key=key).samples[0][0] for key in ("flow", "arr_0"))
    torch.testing.assert_close(first + 1, second)
    ce4l(*run_arguments("recognition", "ncm", own, tmp_path / "run", "--bind=Run.feature_key='flow'"))
    answers = load_run(tmp_path / "run").predict([own / "features/t0_ego2.npz", data / "features/t0_ego2.npy"])
    assert answers[0]["top5"] == answers[1]["top5"]


@pytest.mark.parametrize("write", [scipy.io.savemat, write_matlab_7_3])
@pytest.mark.parametrize("channels_first", [False, True])
def test_a_square_matlab_matrix_is_the_right_way_round(tmp_path, write, channels_first):
    write(tmp_path / "v.mat", {"X": (matrix := np.arange(16.0).reshape(4, 4))})
    rows = open_features(FeatureFile(tmp_path / "v.mat", channels_first))
    assert np.array_equal(rows[1:3], (matrix.T if channels_first else matrix)[1:3])


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (h5py.Empty("f"), "empty dataset"),
        (h5py.SoftLink("/gone"), "link to /gone"),
        (h5py.ExternalLink("b.h5", "/"), "b.h5"),
    ],
)
def test_an_hdf5_entry_without_an_array_names_its_cause(own, entry, cause):
    write_hdf5(own / "features.h5", take_out(own) | {"t0_ego0": entry})
    with pytest.raises(InputError, match=f"'t0_ego0': is .*{cause}"):
        ContinualRecognition(own)


def test_each_of_many_stores_is_listed_a_few_times(own, monkeypatch):
    names = sorted(arrays := take_out(own))
    for store in range(3):
        write_hdf5(own / f"features/{store}.h5", {name: arrays[name] for name in names[store::3]})
    read, listed = containers.read_entries, []
    monkeypatch.setattr(containers, "read_entries", lambda path: listed.append(path) or read(path))
    ContinualSegmentation(own)
    assert listed.count(own / "features/0.h5") <= 6


@pytest.mark.parametrize("seed", range(4))
def test_lmdb_keys_of_any_padding_among_those_of_longer_names(tmp_path, seed):
    rng = np.random.default_rng(seed)
    arrays = {name: rng.normal(size=(rng.integers(90, 130), 2)).astype("f4") for name in ("a", "a_1", "a_10", "a1")}
    write_lmdb(tmp_path / "features", by_frame(arrays, f"{{}}_{{:0{seed + 1}d}}.jpg"))
    (tmp_path / "videos.csv").write_text("video,split\n" + "".join(f"{name},train\n" for name in arrays))
    np.testing.assert_equal(rows_of(tmp_path), arrays)


@pytest.mark.parametrize(("stored", "wrong"), [("float16", None), ("float64", "float32"), ("float32", "float16")])
def test_the_type_of_an_lmdbs_values(own, stored, wrong):
    arrays = {name: np.tile(rows, 16).astype(stored) for name, rows in take_out(own).items()}
    write_lmdb(own / "features", {key: row.tobytes() for key, row in by_frame(arrays).items()})
    np.testing.assert_equal(rows_of(own, lmdb_dtype=stored), arrays)
    if wrong:
        with pytest.raises(InputError, match=rf"not raw {wrong}.*Run\.lmdb_dtype"):
            ContinualRecognition(own, lmdb_dtype=wrong)


@pytest.mark.parametrize("tables", [["videos"], ["segments"], ["videos", "segments"]])
@pytest.mark.parametrize("in_a_store", [False, True])
def test_an_id_may_end_in_a_videos_suffix(own, data, tables, in_a_store):
    for table in (own / f"{name}.csv" for name in tables):
        table.write_text(re.sub(r"^(t\d_e\w+)", r"\1.MP4", table.read_text(), flags=re.MULTILINE))
    if in_a_store:
        write_hdf5(own / "features.h5", take_out(own))
    torch.testing.assert_close(*(list(ContinualRecognition(folder).samples) for folder in (own, data)))


def test_a_failed_lookup_says_once_what_lies_there(own, ce4l):
    arrays = take_out(own)
    np.save(own / "features/t0_ego0.npy", arrays.pop("t0_ego0"))
    write_hdf5(own / "features/all.h5", {f"v_{name}": rows for name, rows in arrays.items()})
    for scenario in (ContinualRecognition, ContinualSegmentation):
        with pytest.raises(InputError) as refusal:
            scenario(own)
        assert re.fullmatch(
            r".*no features for 17 videos: t0_ego1, .* Looked for t0_ego1\.npy.* holds all\.h5, t0_ego0\.npy\. "
            r"In all\.h5 are entries such as v_t0_ego1, .*",
            str(refusal.value),
        )
    assert ce4l("check", own, code=2).count("found no features") == 1


def test_too_many_rows_are_seen_in_the_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "v.npz", "w") as archive, archive.open("arr_0.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2_000_001, 768)})
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        open_features(FeatureFile(tmp_path / "v.npz"))


def test_all_of_data_lists_folders_in_one_place():
    sources = (
        path for path in (ROOT / "ce4l_avalanche/data").rglob("*.py") if path.name not in ("finding.py", "cache.py")
    )
    assert not [path.name for path in sources if re.search(r"iterdir|glob\(|listdir|scandir", path.read_text())]


def write_arrays(folder, label=lambda number: number):
    rng = np.random.default_rng(0)
    means, stored = rng.normal(size=(6, 16)), {}
    for split, count in (("train", 120), ("test", 60)):
        numbers = rng.permutation(count) % 6
        features = (means[numbers] + rng.normal(size=(count, 16))).astype("f2")
        np.savez(folder / f"{split}.npz", features=features, labels=label(numbers), site=np.arange(count) % 2)
        stored[split] = features.astype(float), numbers
    return stored


@pytest.mark.parametrize("label", [lambda n: n, lambda n: n[:, None].astype("f4"), lambda n: n.astype("S")])
def test_train_npz_under_ncm_equals_a_literal_one(tmp_path, ce4l, label):
    stored = write_arrays(tmp_path, label)
    ce4l(*run_arguments("recognition", "ncm", tmp_path, tmp_path / "run"))
    (train, labels), (test, truth) = ((x / np.linalg.norm(x, axis=1)[:, None], y) for x, y in stored.values())
    means = np.stack([train[labels == number].mean(0) for number in range(6)])
    run = load_run(tmp_path / "run")
    assert run.classes == list("012345") and run.model.slot.length == 16
    expected = 100 * np.mean(((test[:, None] - means) ** 2).sum(2).argmin(1) == truth)
    assert results(tmp_path / "run")["headline"]["value"] == pytest.approx(expected, abs=2)


def test_single_rows_are_cached_and_counted_once_and_keep_their_checksum(tmp_path, ce4l):
    stored = write_arrays(tmp_path)
    benchmark = ContinualRecognition(tmp_path, stream=ByColumn("site"))
    assert benchmark.samples.values.nbytes == 180 * 16 * 2 and benchmark.tasks in (["0", "1"], ["1", "0"])
    place = next(n for n, item in enumerate(benchmark.items) if item.split == "test" and item.span.start == 7)
    assert np.array_equal(benchmark.samples[place][0], np.tile(stored["test"][0][7], (5, 1)))
    five_times, _ = cache.store_spans([item.span for item in benchmark.items], 5, "average")
    assert five_times.checksum == benchmark.samples.checksum
    ce4l(*run_arguments("recognition", "er", tmp_path, tmp_path / "run", "--bind=Run.exemplars=2"))
    assert results(tmp_path / "run")["cost"]["storage_bytes"] == 12 * (16 * 2 + 8)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"y": np.zeros(4)}, "no array named labels. It holds features, y"),
        ({"labels": np.eye(4)}, r"labels is \[4, 4\]"),
        ({"labels": np.array([0, 1, np.nan, 1])}, "NaN"),
        ({"labels": np.array(list("abab"), object)}, "astype"),
    ],
)
def test_labels_that_cannot_be_read(tmp_path, labels, cause):
    np.savez(tmp_path / "train.npz", features=np.eye(4), **labels)
    with pytest.raises(InputError, match=cause):
        ContinualRecognition(tmp_path)
