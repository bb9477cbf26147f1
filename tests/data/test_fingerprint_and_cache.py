"""A run notices other data, and a damaged cache."""

import pytest

from helpers import edit, results, run_arguments, write_csv


def test_the_fingerprint_tells_files_of_one_name_apart(own, tmp_path, ce4l):
    for folder, video in (("expert", "t0_ego2"), ("novice", "t0_exo2")):
        (own / "features" / folder).mkdir()
        (own / f"features/{video}.npy").rename(own / f"features/{folder}/try.npy")
        for table in ("videos.csv", "segments.csv"):
            (own / table).write_text((own / table).read_text().replace(video, f"{folder}/try"))
    edit(own / "videos.csv", "novice/try,a,exo", "novice/try,a,ego")
    arguments = run_arguments("skill", "finetune", own, tmp_path / "run", epochs=1)
    training = [["better", "worse"], ["t0_ego0", "t0_ego1"]]
    write_csv(own / "pairs.csv", [*training, ["expert/try", "novice/try"]])
    ce4l(*arguments)
    write_csv(own / "pairs.csv", [*training, ["novice/try", "expert/try"]])
    assert "fingerprint" in ce4l(*arguments, code=2)


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt(data, tmp_path, ce4l, monkeypatch, scenario):
    monkeypatch.setenv("CE4L_CACHE", str(tmp_path / "cache"))
    ce4l(*run_arguments(scenario, "horizon", data, tmp_path / "clean"))
    files = [file for file in (tmp_path / "cache").rglob("*.*") if file.stat().st_size]
    assert len(files) >= 2
    for number, file in enumerate(files):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
        (abandoned := file.with_name("killed.partial")).touch()
        ce4l(*run_arguments(scenario, "horizon", data, tmp_path / str(number)))
        assert results(tmp_path / str(number))["scores"] == results(tmp_path / "clean")["scores"]
        assert not abandoned.exists()
