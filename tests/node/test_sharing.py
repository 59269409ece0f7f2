"""What ended jobs have left unchanged is stored once, and no job gets another's changes."""

import os
import shutil
from pathlib import Path

import pytest

from prefect_sweep.backends.workspace import Limits
from prefect_sweep.files import input_files
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.node import layout, snapshot
from tests.node.on_node import recipe, run

LARGE = b"x" * layout.SHARED_BYTES


def saved(tmp_path, files):
    """Saves a snapshot of these files in the run `tmp_path/run`, and returns its directory."""
    for name, content in files.items():
        source = tmp_path / "sources" / name
        source.parent.mkdir(parents=True, exist_ok=True)
        if not source.exists() or source.read_bytes() != content:
            source.write_bytes(content)
    entries = [InputFile(Path(name), tmp_path / "sources" / name) for name in files]
    directory = layout.inputs_directory(tmp_path / "run", input_files.digest(entries))
    snapshot.save(entries, directory)
    return directory


def test_only_what_a_job_left_unchanged_becomes_a_link(tmp_path):
    stored = saved(tmp_path, {"d/-a b": LARGE, "small": b"1"})
    commands = [
        "true",
        "false",
        'echo more >>"d/-a b"',
        'cp -p "d/-a b" old; printf y 1<>"d/-a b"; touch -r old "d/-a b"',
        'chmod +x "d/-a b"',
        'mv d "$SWEEP_CHECKPOINT_DIR"; ln -s "$SWEEP_CHECKPOINT_DIR/d"',
        "true",
    ]
    ended = run(tmp_path / "run", [recipe(each, inputs=stored.name) for each in commands])
    left = [ran.attempt / "work/d/-a b" for ran in ended]
    assert [file.samefile(stored / "d/-a b") for file in left] == [1, 1, 0, 0, 0, 0, 1]
    assert [file.read_bytes() == LARGE for file in left] == [1, 1, 0, 0, 1, 1, 1]
    assert (stored / "small").stat().st_nlink == 1


def test_small_files_that_are_large_together_are_stored_once_across_an_edit(tmp_path):
    files = {f"{number}": LARGE[::100] + bytes([number]) for number in range(210)}
    before, after = saved(tmp_path, files), saved(tmp_path, files | {"7": b"edited"})
    [ran] = run(tmp_path / "run", [recipe(inputs=after.name)], packed=True)
    own = [name for name in files if not (ran.attempt / "work" / name).samefile(before / name)]
    assert own == ["7"]


def test_an_edit_in_an_ended_jobs_directory_reaches_no_later_job_or_snapshot(tmp_path):
    stored = saved(tmp_path, {"a": LARGE})
    job = recipe("wc -c <a", inputs=stored.name)
    [first] = run(tmp_path / "run", [job])
    with (first.attempt / "work/a").open("a") as file:
        file.write("by hand")
    [queued] = run(tmp_path / "run", [job], first=2)
    assert (queued.ending[0], queued.read()) == ("node_failure", "")
    assert (saved(tmp_path, {"a": LARGE, "b": b""}) / "a").read_bytes() == LARGE
    snapshot.ensure_whole(str(tmp_path / "run"), [job])
    os.utime(stored / "a", (2**32, 2**32))  # a time alone spoils nothing
    [retried] = run(tmp_path / "run", [job], first=3)
    assert int(retried.read()) == len(LARGE)


def test_a_shared_build_is_stored_once_and_made_again_if_it_was_edited(tmp_path, bash):
    stored = saved(tmp_path, {"a": LARGE})
    os.utime(stored / "a", (2**32, 2**32))
    build = f"echo >>{tmp_path}/builds; cat a a >built; touch -r a dated"
    job = recipe("cat a built | wc -c", build=build, build_key="key", inputs=stored.name)
    ended = run(tmp_path / "run", [job, job])
    large = [path for path in (tmp_path / "run").rglob("*") if path.name in ("a", "built")]
    assert len({path.stat().st_ino for path in large}) == 2
    assert ended[0].record.build_memory == ended[1].record.build_memory > 0
    (ended[1].attempt / "work/built").write_text("by hand")
    os.utime(ended[1].attempt / "work/built", (2**32 + 1, 2**32 + 1))
    ended += run(tmp_path / "run", [job], first=3)
    assert [int(ran.read()) for ran in ended] == [3 * len(LARGE)] * 3
    assert (tmp_path / "builds").read_text() == "\n\n"


def test_a_shared_build_that_comes_back_from_scratch_is_stored_once(tmp_path):
    job = recipe(build=f"head -c {len(LARGE)} /dev/zero >built", build_key="key")
    one, other = run(tmp_path / "run", [job, job], limits=Limits(scratch=str(tmp_path / "node")))
    assert (one.attempt / "work/built").samefile(other.attempt / "work/built")


def test_jobs_do_not_queue_up_for_a_build_that_has_failed(tmp_path):
    job = recipe(build="false", build_key="key")
    run(tmp_path, [job])
    [mark] = (tmp_path / layout.BUILDS).glob("*/*")
    mark.with_suffix(".lock").mkdir()  # the next job is trying
    [ran] = run(tmp_path, [job], first=2)
    assert ran.ending == ("build", 1)
    assert mark.with_suffix(".lock").is_dir()  # which it would take over after a wait


def test_a_copy_stays_where_no_link_can_be_made(tmp_path):
    stored = saved(tmp_path, {"a": LARGE})
    other_disk = Path(f"/dev/shm/sweep-test-{os.getpid()}")
    other_disk.mkdir()
    try:
        (tmp_path / "run" / layout.JOBS).symlink_to(other_disk)
        [ran] = run(tmp_path / "run", [recipe(inputs=stored.name)])
        assert (ran.ending[0], (ran.attempt / "work/a").read_bytes()) == ("succeeded", LARGE)
    finally:
        shutil.rmtree(other_disk)


@pytest.mark.full
def test_a_file_with_as_many_links_as_it_can_take_is_stored_anew(tmp_path):
    stored = saved(tmp_path, {"a": LARGE})
    for number in range(65_000 - (stored / "a").stat().st_nlink):
        os.link(stored / "a", tmp_path / str(number))
    one, other = run(tmp_path / "run", [recipe(inputs=stored.name)] * 2)
    assert (one.attempt / "work/a").samefile(other.attempt / "work/a")
