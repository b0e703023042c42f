"""A state against kills, full disks, damage, other writers and other files."""

import json
import os
import shutil
import signal
import threading
from copy import deepcopy
from pathlib import Path

import pytest
import state_processes
import torch
from own_files import MONDAY, TUESDAY, cgl, contents, unsynced, write_files  # noqa: F401
from streams import batches, trained

from cgl_ext import Learner
from cgl_ext.state import loading, stored_features
from cgl_ext.state.folder import Folder, sealed
from cgl_ext.state.tree import map_tensors

SMALL = ["--strategy", "ergnn", "--epochs", "2", "--set", "hidden=8", "--device", "cpu"]


def test_a_kill_or_a_failed_write_at_any_step_leaves_the_old_state_or_the_new(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_files()
    cgl("learn", "old", *MONDAY, *SMALL)
    codes = {
        "kill_before_change": -signal.SIGKILL,
        "kill_in_write": -signal.SIGXFSZ,
        "refuse_writes": 2,
    }
    cgl("learn", "stack", *MONDAY)
    Path("gone.csv").write_text("id,label\nNA,vip\n")
    starts = {"none": [*MONDAY, *SMALL], "old": [*TUESDAY, *SMALL]}
    jobs = [(state, "learn", options, harm) for state, options in starts.items() for harm in codes]
    jobs += [
        ("stack", "update", ["--labels", "gone.csv"], "kill_before_change"),
        ("stack", "remove", ["--nodes", "gone.csv"], "kill_before_change"),
        ("old", "refit", ["--strategy", "stacked"], "kill_before_change"),
    ]
    results = state_processes.run(state_processes.interrupt, jobs)

    for job, (*harmed, (done, code, said)) in zip(jobs, results, strict=True):
        state, command, options, harm = job
        assert code == 0, said
        old, new = Folder(state).manifest(), Folder(done).manifest()
        found = [Folder(copy).manifest() for copy, _, _ in harmed]
        assert (
            len(harmed) >= 3 and old in found and (new in found) == (harm == "kill_before_change")
        )
        for (copy, code, said), manifest in zip(harmed, found, strict=True):
            assert code == codes[harm] and manifest in (old, new), said
            if harm == "refuse_writes":
                assert said.count("\n") == 1 and f"cannot save to {copy}" in said
                assert contents(copy) == (contents(state) if old else {".cgl.lock": b""})
            if manifest == old:
                cgl(command, copy, *options)  # which reads all of the old state
            else:
                Learner.load(copy).save(copy)
            assert len(contents(copy)) == len(contents(done))  # nothing is left over
            assert Folder(copy).manifest()["batches"] == new["batches"]


def test_files_and_their_names_are_on_the_disk_before_the_manifest_lists_them(
    tmp_path, monkeypatch
):
    events, replace = [], Path.replace
    monkeypatch.setattr("os.fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(Path, "replace", lambda old, new: events.append(replace(old, new).name))
    trained().save(tmp_path)
    for path in tmp_path.glob("[!.]*"):
        renamed = events.index(path.name)
        assert events[renamed - 1 : renamed + 2 : 2] == [path.stat().st_ino, tmp_path.stat().st_ino]
    assert events[-2] == "state.json"


@pytest.fixture
def state(tmp_path):
    trained(stream=batches()[:2]).save(tmp_path / "state")
    return tmp_path / "state"


def flip(path, share):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 1
    path.write_bytes(data)


HARMS = {
    "first byte": lambda path: flip(path, 0),
    "middle byte": lambda path: flip(path, 0.5),
    "last byte": lambda path: flip(path, 1),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": Path.unlink,
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_to_any_file_is_refused_by_name_and_nothing_is_touched(tmp_path, monkeypatch, harm):
    monkeypatch.chdir(tmp_path)
    write_files()
    cgl("learn", "state", *MONDAY, *SMALL)
    for path in Path("state").glob("[!.]*"):
        copy = Path(shutil.copytree("state", f"without-{path.name}"))
        HARMS[harm](copy / path.name)
        before = contents(copy)
        for command in (["learn", copy, *TUESDAY], ["predict", copy], ["info", copy]):
            assert f"is damaged: {path.name}" in cgl(*command, code=2).err
        assert contents(copy) == before


def test_a_newer_format_is_refused_as_such(state):
    learner = Learner.load(state)
    (state / "state.json").write_text(json.dumps({"kind": "cgl_ext state", "format": 3}))
    before = contents(state)
    for action in (lambda: Learner.load(state), lambda: learner.save(state, overwrite=True)):
        with pytest.raises(ValueError, match=r"format 3, newer .* upgrade"):
            action()
    assert contents(state) == before


def test_format_0_never_existed(state):
    manifest = json.loads((state / "state.json").read_text())
    (state / "state.json").write_text(json.dumps(sealed(manifest | {"format": 0})))
    with pytest.raises(ValueError, match="format 0, which no release wrote"):
        Learner.load(state)


def rewrite(state, change):
    """Change a state as a faulty writer would, with checksums that agree."""
    folder = Folder(state)
    with folder.writing() as manifest:
        change(folder, manifest)
        folder.commit(sealed(manifest))


@pytest.mark.parametrize("part", ["edges", "labels", "features"])
def test_indices_out_of_range_are_refused_whatever_the_checksums_say(tmp_path, part):
    def shift(folder, manifest):
        content = map_tensors(folder.get(manifest["files"][part][0]), torch.clone)
        if part == "features":
            content[0]["columns"] += 300
            content = stored_features.join_features([content])
        else:
            content["in_columns" if part == "edges" else "nodes"] += 1000
        manifest["files"][part][0] = folder.put(part, content)

    trained(stream=batches(sparse=True)).save(tmp_path)
    rewrite(tmp_path, shift)
    with pytest.raises(ValueError, match="is damaged"):
        Learner.load(tmp_path)


def test_a_state_cannot_name_a_module_or_a_file_elsewhere(state):
    rewrite(state, lambda _, manifest: manifest["learner"].update(strategy="absent:Class"))
    with pytest.raises(ValueError, match="a strategy of your own"):
        Learner.load(state)
    rewrite(state, lambda _, manifest: manifest["files"]["model"][0].update(name="../other"))
    with pytest.raises(ValueError, match=r"lists '\.\./other'"):
        Learner.load(state)


@pytest.mark.parametrize("sparse", [False, True])
def test_large_features_are_checked_when_used_and_need_not_be_read_to_be_kept(
    tmp_path, monkeypatch, sparse
):
    monkeypatch.setattr(loading, "DEFERRED_ABOVE", 0)
    monkeypatch.setattr(stored_features, "_BLOCK_BYTES", 1)
    (x, _, y), (more, _, _), _ = batches(sparse=sparse)
    made = trained("bare", [(x, None, y)])
    made.save(tmp_path / "state")
    assert torch.equal(Learner.load(tmp_path / "state", device="cpu").scores(), made.scores())

    (path,) = tmp_path.glob("state/features-*")
    rows = made.features.chunks[0]
    stored = (rows.values if sparse else rows).numpy().tobytes()
    data = bytearray(path.read_bytes())
    data[data.index(stored) + len(stored) - 1] ^= 1  # in the last node's row
    path.write_bytes(data)

    learner = deepcopy(Learner.load(tmp_path / "state", device="cpu"))
    learner.learn(more, None, y)
    learner.save(tmp_path / "state")
    assert learner.predict([0, 79]).shape == (2,)
    for action in (lambda: learner.predict([39]), lambda: learner.save(tmp_path / "copy")):
        with pytest.raises(ValueError, match=r"damaged: the features of nodes \d+ to 39"):
            action()
    assert path.name in cgl("info", tmp_path / "state", code=2).err


def test_files_that_change_under_a_loaded_learner_are_an_error_and_no_crash(state, monkeypatch):
    monkeypatch.setattr(loading, "DEFERRED_ABOVE", 0)
    expected = Learner.load(state, device="cpu").scores()
    cut, replaced = (
        Learner.load(path, device="cpu")
        for path in (shutil.copytree(state, state.with_name("copy")), state)
    )
    for path in state.with_name("copy").glob("[!.]*"):
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="damaged: the features"):
        cut.scores()
    trained("bare", batches(seed=1)).save(state, overwrite=True)
    assert torch.equal(replaced.scores(), expected)


def test_a_private_state_stays_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    cgl("learn", "state", *MONDAY)
    for path in Path("state").iterdir():
        path.chmod(0o600)
    cgl("learn", "state", *TUESDAY)
    cgl("export", "state", "out")
    paths = [*Path("state").iterdir(), *Path("out").iterdir()]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


def test_a_second_writer_is_refused_and_a_reader_is_not(state):
    learner = Learner.load(state)
    with Folder(state).locked():
        with pytest.raises(ValueError, match="another process is writing"):
            learner.save(state)
        assert "another process is writing" in cgl("learn", state, *MONDAY, code=2).err
        assert Learner.load(state).num_nodes == 80
    learner.save(state)


def test_a_stale_or_another_learner_does_not_overwrite_a_state(state):
    stale, other = Learner.load(state), Learner.load(state)
    other.learn(*batches()[2])
    other.save(state)
    stale.learn(torch.rand(1, 12))
    before = contents(state)
    for learner in (stale, trained("bare")):
        with pytest.raises(ValueError, match="has not loaded"):
            learner.save(state)
        assert contents(state) == before
    stale.save(state, overwrite=True)
    assert Learner.load(state).num_nodes == 81


def test_an_interrupted_save_can_be_repeated(state, monkeypatch):
    learner, commit = Learner.load(state), Folder.commit
    for lands in (False, True):

        def interrupted(folder, manifest, lands=lands):
            if lands:
                commit(folder, manifest)
            raise KeyboardInterrupt

        learner.learn(torch.rand(1, 12))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Folder, "commit", interrupted)
            learner.save(state)
        learner.save(state)
        assert Learner.load(state).num_nodes == learner.num_nodes


def test_a_reader_that_a_writer_overtakes_gets_the_new_state(state, monkeypatch):
    writer, get = Learner.load(state), Folder.get
    writer.learn(*batches()[2])

    def overtaken(folder, record):
        monkeypatch.undo()
        writer.save(state)
        return get(folder, record)

    monkeypatch.setattr(Folder, "get", overtaken)
    assert torch.equal(Learner.load(state).scores(), writer.scores())


def test_readers_beside_a_busy_writer_see_whole_states(state):
    writer = Learner.load(state, device="cpu")

    def write():
        for _ in range(20):
            writer.learn(torch.rand(1, 12), None, [0])
            writer.save(state)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        while thread.is_alive():
            seen = Learner.load(state, device="cpu")
            assert seen.num_nodes - 78 == seen.num_tasks == len(seen.batches)
    finally:
        thread.join()
    assert Learner.load(state).num_nodes == 100


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    others = ["notes.txt", "model.safetensors", "ids-1.json", ".notes.12345678.tmp", "lock"]
    for name in others:
        (tmp_path / name).write_text("mine")
    trained().save(tmp_path)
    trained("bare").save(tmp_path, overwrite=True)
    assert all((tmp_path / name).read_text() == "mine" for name in others)


def test_a_place_that_is_no_state_is_refused_untouched(tmp_path):
    with pytest.raises(ValueError, match="there is no state"):
        Learner.load(tmp_path / "absent")
    (tmp_path / "state.json").write_text('{"format": 1}')
    for place, message in ((tmp_path, "not a state"), (tmp_path / "state.json", "is a file")):
        with pytest.raises(ValueError, match=message):
            trained().save(place, overwrite=True)
    assert contents(tmp_path) == {"state.json": b'{"format": 1}'}
