"""`ce4l import`: real exports where there are any, and otherwise files of the tools' forms."""

import itertools
import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.text.tables import read_table

from footage import write_video
from helpers import read_csv, shared


@pytest.fixture
def imported(tmp_path, ce4l):
    """The rows of segments.csv without the header, and what was printed."""

    def call(form, source, *options, name="export", code=0):
        if isinstance(source, str | dict | list):
            (tmp_path / name).write_text(source if isinstance(source, str) else json.dumps(source), encoding="utf-8")
            source = tmp_path / name
        (tmp_path / "out/segments.csv").unlink(missing_ok=True)
        printed = ce4l("import", form, source, f"--out={tmp_path}/out", *options, code=code)
        return [] if code else [",".join(row) for row in read_csv(tmp_path / "out/segments.csv")[1:]], printed

    return call


def test_a_real_elan_file_against_its_xml(imported):
    path = shared("exports") / "elan.eaf"
    assert "'W-RGph' (" in imported("elan", path, code=2)[1]
    tree = ET.parse(path)
    times = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in tree.iter("TIME_SLOT")}
    spans = {
        a.get("ANNOTATION_ID"): [times[a.get(f"TIME_SLOT_REF{n}")] for n in "12"]
        for a in tree.iter("ALIGNABLE_ANNOTATION")
    }
    for tier in ("W-RGph", "W-POS"):
        annotations = tree.findall(f"TIER[@TIER_ID='{tier}']/ANNOTATION/*")
        timed = [(spans[a.get("ANNOTATION_REF") or a.get("ANNOTATION_ID")], a[0].text) for a in annotations]
        expected = {
            f"elan-example1,{int(s[0]) / 1e3:g},{int(s[1]) / 1e3:g},{text.strip()}"
            for s, text in timed
            if all(s) and text
        }
        rows, printed = imported("elan", path, f"--tier={tier}")
        assert set(rows) == expected and len(rows) > 20 and "annotations of other tiers" in printed


def test_elan_with_two_cameras(imported, tmp_path):
    import pympi

    eaf = pympi.Elan.Eaf()
    eaf.add_linked_file("file:///C:/my%20films/head%20cam.mp4", mimetype="video/mp4")
    eaf.add_linked_file("file:///side.mov", mimetype="video/quicktime", time_origin="1500")
    eaf.add_annotation("default", 1000, 2250, "pour")
    eaf.to_file(tmp_path / "a.eaf")
    assert imported("elan", tmp_path / "a.eaf")[0] == ["head cam,1,2.25,pour", "side,2.5,3.75,pour"]


def test_real_boris_exports(imported, tmp_path):
    rows, _ = imported("boris", shared("exports") / "boris-tabular.csv")
    assert rows[::3] == ["video_test_25fps_360s,3.3,7.75,s,subject1", "video_test_25fps_360s,38.425,46.1,s,subject2"]
    rows, printed = imported("boris", path := shared("exports") / "boris-aggregated.tsv")
    assert len(rows) == 3 and "8 point events" in printed and "7 events in an observation's later videos" in printed
    (tmp_path / "out/videos").mkdir()
    for seconds in (180, 360):
        write_video(tmp_path / f"out/videos/video_test_25fps_{seconds}s.mp4", [0, seconds - 0.12, seconds - 0.08])
    rows, _ = imported("boris", path)
    assert len(rows) == 10 and rows[3].startswith("video_test_25fps_360s,47.805,73.53,s")


def test_boris_8_with_an_offset_and_a_state_across_two_videos(imported):
    lines = ["Source\tTime offset (s)\tMedia duration (s)\tSubject\tBehavior\tBehavior type\tTime\tMedia file name"]
    events = [
        ("eat", "START", 108, "a"),
        ("blink", "POINT", 109, "a"),
        ("eat", "STOP", 113, "b"),
        ("sit", "START", 115, "b"),
    ]
    lines += [
        f"player #1:D:/a.mp4;D:/b.mp4\t100\t10.0;20.0\t\t{b}\t{kind}\t{t}\tD:/{v}.mp4" for b, kind, t, v in events
    ]
    rows, printed = imported("boris", "\n".join(lines))
    assert rows == ["a,8,10,eat", "b,0,3,eat"] and "1 events that never stop" in printed and "1 point" in printed


def timeline(start, end, label, control="steps"):
    return {"from_name": control, "value": {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}}


def test_label_studio(imported):
    rows, _ = imported("label-studio", shared("exports") / "label-studio.json")
    assert rows == ["opossum_snow_short,0,0.4,0,10,Car", "opossum_snow_short,0.16,0.6,4,15,croquet_ball"]
    annotations = [
        {"ground_truth": True, "result": [timeline(25, 48, "cut"), {"from_name": "box", "value": {"sequence": []}}]},
        {"updated_at": "2030", "result": [timeline(1, 2, "wrong")]},
        {"was_cancelled": True, "result": []},
    ]
    url = "/data/upload/3/1a2b3c4d-my%20clip.mp4"
    rows, printed = imported("label-studio", [{"id": 1, "data": {"video": url}, "annotations": annotations}])
    assert rows == ["my clip,24,48,cut"] and all(word in printed for word in ("1 further", "boxes", "frameRate"))
    least = [{"id": 1, "video": "/data/local-files/?d=x/a.webm", "steps": [timeline(25, 48, "cut")["value"]]}]
    assert imported("label-studio", least, "--fps=24")[0] == ["a,1,2,24,48,cut"]


def test_the_three_forms_of_via(imported):
    attributes = {"1": {"aname": "Activity", "type": 4, "options": {"0": "pour", "1": "stir"}}}
    entries = {"m": {"vid": "1", "z": [1.5, 4], "av": {"1": "1"}}, "n": {"vid": "1", "z": [2], "av": {"1": "0"}}}
    project = {
        "file": {"7": {"fname": "a.mp4"}},
        "view": {"1": {"fid_list": [7]}},
        "attribute": attributes,
        "metadata": entries,
    }
    whole = f"""# Exported using VGG Image Annotator
# ATTRIBUTE = {json.dumps(attributes)}
# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata
"m","[""a.mp4""]",0,"[1.5,4]","[]","{{""1"":""1""}}"
"""
    segments = """# Exported using VGG Image Annotator
# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end,metadata
"m","[""a.mp4""]",1.5,4,"{""Activity"":""stir""}"
"""
    for source in (project, whole, segments):
        assert imported("via", source, "--tier=Activity")[0] == ["a,1.5,4,stir"]


def test_activitynet_gives_splits_and_text_stays_text(imported, tmp_path, ce4l):
    step = {"label": "=1+1", "segment": ["0.5", 2]}
    database = {"-x": {"subset": "training", "annotations": [step]}, "t": {"subset": "testing", "annotations": []}}
    rows, printed = imported("activitynet", {"database": database})
    assert rows == ["'-x,0.5,2,'=1+1"] and "1 videos with no annotation" in printed
    records = open_layout(tmp_path / "out").segments()
    assert records.classes == ["=1+1"] and records.items[0].video.name == "-x" and records.items[0].split == "train"
    before = (tmp_path / "out/segments.csv").read_text()
    assert "there already" in ce4l("import", "via", tmp_path / "export", f"--out={tmp_path}/out", code=2)
    assert (tmp_path / "out/segments.csv").read_text() == before
    assert "not in the form of via (it lacks 'metadata')" in imported("via", {"database": database}, code=2)[1]


@pytest.mark.parametrize(("seed", "delimiter"), enumerate("\t,; |"))
def test_frames_come_back_as_they_were_written(imported, tmp_path, seed, delimiter):
    rng = np.random.default_rng(seed)
    labels, step, first = rng.choice(["cut up", "7", "rest"], 12).repeat(3).tolist(), int(rng.choice([1, 25])), seed % 2
    lines = [
        "2024 study",
        f"Frame{delimiter}Phase",
        *(f"{first + n * step}{delimiter}{x}" for n, x in enumerate(labels)),
    ]
    imported("frames", "\r\n".join(lines[delimiter == " " :]), f"--first-frame={first}", name="video01-phase.txt")
    rows = read_table(tmp_path / "out/segments.csv", ["video"])
    painted = [[row.get("label")] * (row.integer("end_frame") - row.integer("start_frame")) for row in rows]
    assert list(itertools.chain(*painted)) == np.repeat(labels, step).tolist()
    assert (rows[0].get("video"), rows[0].get("start_frame")) == ("video01", "0")


def test_frames_that_are_ambiguous(imported):
    assert "--first-frame" in imported("frames", "1 a\n2 a", code=2)[1]
    assert "line 2: '0' is no new frame" in imported("frames", "0 a\n0 b", code=2)[1]
    assert imported("frames", ",frame,label\n0,0,a\n1,25,a\n2,50,b")[0] == ["export,0,50,a", "export,50,75,b"]
    assert "one column named frame" in imported("frames", "time,label\n0,a\n1,b", code=2)[1]
    assert "a start and an end" in imported("frames", "0 99 a\n100 199 b", code=2)[1]
    assert "frame 250" in imported("frames", "0 a\n100 b\n250 c", code=2)[1]
    two = "frame,verb,noun\n0,cut,leek\n1,cut,ham\n5,cut,ham"
    assert "'verb' (2), 'noun' (3)" in imported("frames", two, code=2)[1]
    rows, printed = imported("frames", two, "--tier=verb")
    assert rows == ["export,0,2,cut", "export,5,6,cut"] and "3 frames that have no line" in printed


def test_two_files_of_one_name_are_not_one_video(tmp_path, ce4l):
    for folder in (tmp_path / "p1", tmp_path / "p2"):
        folder.mkdir()
        (folder / "labels.txt").write_text("0 a\n1 b")
    assert "folders p1 and p2" in ce4l("import", "frames", *sorted(tmp_path.glob("p?/*")), f"--out={tmp_path}", code=2)
