"""Runs that are killed, stopped, damaged, starved of disk or spread out end as unbroken ones do."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import append, edit, predictions
from distributed import Client, LocalCluster

from spdrf import Model, SpdrfError, train
from spdrf.base.files import replacing
from spdrf.net import backend, solving
from spdrf.run.workers import Workers

# Notes, as each job trains, how many its worker has and how many threads it computes on.
PROBE = """
seen = []
def watch():
    from distributed import get_worker
    from spdrf.net import backend
    from spdrf.run.jobs import Bench
    usual = Bench.carry_out
    def noting(*arguments):
        usual(*arguments)
        seen.append((get_worker().state.executing_count, backend.thread_count()))
    Bench.carry_out = noting
"""

METHODS = "drf,spu,sp-crossfit"
# Runs `spdrf`, which sends itself a signal as it renames its Nth file, or else at its Nth snapshot.
SIGNALLING = """
import itertools, os, sys
from spdrf import cli
number, count, kind = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
calls = itertools.count(1)
def hook(event, arguments):
    if event == "os.rename" and kind in str(arguments[1]) and next(calls) == count:
        os.kill(os.getpid(), number)
sys.addaudithook(hook)
cli.main(sys.argv[4:])
"""


@pytest.fixture
def recipe(recipe):
    """With all the state that a snapshot can lose: dropout, statistics, a schedule, a buffer."""
    extra = (
        'type: "Dropout" bottom: "fc3" top: "fc3" } '
        'layer { name: "norm" type: "BatchNorm" bottom: "fc3" top: "fc3" }'
    )
    edit(recipe / "net.prototxt", 'name: "relu3"', f'name: "drop" {extra} layer {{ name: "relu3"')
    edit(recipe / "net.prototxt", "leaf_update_batches: 3", "leaf_update_batches: 5")
    edit(recipe / "net.prototxt", "mirror: true", "mirror: true max_rotation: 5")
    edit(recipe / "solver.prototxt", '"poly"', '"multistep" stepvalue: [2, 3, 9] gamma: 0.8')
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 20 iter_size: 2")
    append(recipe / "pace.prototxt", 'snapshot_seconds: 0 method { name: "spu" share_step: 0.25 }')
    return recipe


def arguments(faces, recipe, *more):
    options = "--data", faces.file, "--recipe", recipe, "--out", "run", "--method", METHODS
    return ["train", *map(str, [*options, "--no-report", *more])]


def signalled(number, count, kind, command):
    program = [sys.executable, "-c", SIGNALLING, str(int(number)), str(count), kind, *command]
    return subprocess.run(program, capture_output=True, text=True)


@pytest.fixture
def assert_as_unbroken(faces, recipe, shared):
    def check(**options):
        """Returns the unbroken run, which all tests with this recipe and these options share."""
        texts = sorted(file.read_text() for file in recipe.iterdir())
        whole = shared(
            (texts, options),
            lambda out: train(faces.file, recipe, out, methods=METHODS, quiet=True, **options),
        )
        assert predictions("run") == predictions(whole)
        assert not [*Path("run").glob("*/**/.*.partial"), *Path("run").rglob("snapshot-*")]
        return whole

    return check


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.mark.slow
def test_twenty_kills_at_seeded_points(spdrf, recipe, faces, assert_as_unbroken):
    command, inside_a_pace = arguments(faces, recipe, "--folds", 2), 0
    for count in np.random.default_rng(0).integers(3, 14, 20):
        assert signalled(signal.SIGKILL, count, "fold-", command).returncode == -signal.SIGKILL
        inside_a_pace += any(Path("run").rglob("snapshot-*"))
    assert inside_a_pace >= 10
    spdrf(*command)
    assert_as_unbroken(folds=2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_stop_saves_and_the_rerun_goes_on_from_there(
    spdrf, recipe, faces, number, assert_as_unbroken
):
    edit(recipe / "pace.prototxt", "snapshot_seconds: 0", "pretrain_steps: 150")
    log = Path("run/caffe.log")
    with subprocess.Popen(
        [sys.executable, "-m", "spdrf", *arguments(faces, recipe)],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        wait_for(lambda: log.exists() and "Iteration 0" in log.read_text())
        process.send_signal(number)
        assert process.stderr.read() == "Stopped; the same command goes on from here\n"
    assert process.returncode == 130
    assert len(list(Path("run").rglob("snapshot-*"))) == 1
    spdrf(*arguments(faces, recipe))
    whole = assert_as_unbroken()
    assert log.read_text().count("Iteration 0 ") == (whole / "caffe.log").read_text().count(
        "Iteration 0 "
    )


def damage(path):
    data = bytearray(path.read_bytes())
    for place in range(len(data) // 2, len(data), 97):
        data[place] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.slow
def test_damaged_snapshots_are_passed_over(spdrf, recipe, faces, caplog, count, assert_as_unbroken):
    signalled(signal.SIGKILL, 4, "snapshot-", arguments(faces, recipe))
    for snapshot in solving.snapshots(Path("run/drf/fold-0/pace-00"))[:count]:
        damage(snapshot)
    spdrf(*arguments(faces, recipe))
    assert caplog.text.count("is damaged") == count
    assert_as_unbroken()


@pytest.mark.parametrize(
    "pattern",
    [
        "run/spu/*/pace-02/scores.h5",
        "run/drf/*/*/model.caffemodel",
        "run/spu/*/pace-01/weights.h5",
        "cache/faces/*.h5",
        "cache/faces/*/rows.bin",
    ],
)
def test_a_damaged_file_is_made_again(spdrf, recipe, faces, caplog, pattern, assert_as_unbroken):
    edit(recipe / "net.prototxt", "face_size: 36", "face_size: 34")
    spdrf(*arguments(faces, recipe))
    [file] = (path for path in Path().glob(pattern) if path.absolute() != faces.file)
    file.write_bytes(b"") if file.name == "weights.h5" else damage(file)
    if file.suffix == ".caffemodel":
        with pytest.raises(SpdrfError, match="is damaged"):
            Model("run", "drf")
    spdrf(*arguments(faces, recipe))
    assert "damaged" in caplog.text
    runs = "run", assert_as_unbroken()
    assert np.array_equal(*(Model(run, "drf").score(faces.file).age for run in runs))


def test_a_full_disk_is_named_and_loses_nothing(
    spdrf, recipe, faces, monkeypatch, assert_as_unbroken
):
    save = backend.save_layers

    def save_on_a_full_disk(net, names, path):
        save(net, names, Path("/dev/full") if "spu/fold-0/pace-02" in str(path) else path)

    with monkeypatch.context() as patched:
        patched.setattr(backend, "save_layers", save_on_a_full_disk)
        assert "the disk is full" in spdrf(*arguments(faces, recipe), fails=True)
    spdrf(*arguments(faces, recipe))
    assert_as_unbroken()
    Path("kept").write_text("before")
    with pytest.raises(SpdrfError, match="disk is full"), replacing(Path("kept")):
        Path("/dev/full").write_text("after")
    assert Path("kept").read_text() == "before"


@pytest.mark.parametrize("limit", [3000, 6000])
@pytest.mark.slow
def test_no_write_that_fails_is_passed_over(spdrf, recipe, faces, limit, assert_as_unbroken):
    def limit_file_sizes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    command = arguments(faces, recipe, "--method", "drf")
    failed = subprocess.run(
        [sys.executable, "-B", "-m", "spdrf", *command],
        capture_output=True,
        preexec_fn=limit_file_sizes,
    )
    assert failed.returncode == 1 and failed.stderr.count(b"\n") == 1
    spdrf(*arguments(faces, recipe))
    assert_as_unbroken()


@pytest.mark.slow
def test_local_jobs_and_a_job_array_give_the_serial_results(
    spdrf, recipe, faces, assert_as_unbroken
):
    spdrf(*arguments(faces, recipe, "--folds", 4, "--fold", 2))
    array = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "spdrf",
                *arguments(faces, recipe, "--folds", 4, "--fold", fold),
            ],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        for fold in (0, 1)
    ]
    assert [process.wait() for process in array] == [0, 0]
    assert {row["fold"] for row in predictions("run")} == {"0", "1", "2"}
    spdrf(*arguments(faces, recipe, "--folds", 4, "--jobs", 2))
    assert_as_unbroken(folds=4)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_workers_stop_with_their_parent(spdrf, recipe, faces, number, assert_as_unbroken):
    append(recipe / "pace.prototxt", "pretrain_steps: 60")
    command = arguments(faces, recipe, "--folds", 2, "--jobs", 2)
    with subprocess.Popen(
        [sys.executable, "-m", "spdrf", *command], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_for(lambda: any(Path("run").glob("drf/*/*/snapshot-*")))
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()  # It ends when the last worker has.
    assert not Path("run/sp-crossfit/fold-1/pace-03").exists()
    spdrf(*command)
    assert_as_unbroken(folds=2)


@pytest.mark.slow
def test_a_runs_numbers_do_not_depend_on_threads(spdrf, recipe, faces):
    edit(recipe / "net.prototxt", 'name: "relu2" type: "ReLU"', 'name: "mvn" type: "MVN"')
    edit(recipe / "net.prototxt", 'bottom: "conv2" top: "conv2"', 'bottom: "conv2" top: "mvn"')
    edit(recipe / "net.prototxt", 'bottom: "conv2" top: "pool2"', 'bottom: "mvn" top: "pool2"')
    spdrf(*arguments(faces, recipe, "--method", "drf", "--folds", 3, "--fold", 0))
    for fold, threads in ((1, "1"), (2, "3")):
        command = arguments(faces, recipe, "--method", "drf", "--folds", 3, "--fold", fold)
        environment = os.environ | {"OMP_NUM_THREADS": threads}
        subprocess.run([sys.executable, "-m", "spdrf", *command], env=environment, check=True)
    train(faces.file, recipe, "whole", methods="drf", folds=3, quiet=True)
    assert predictions("run") == predictions("whole")


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_serial_results(recipe, faces, assert_as_unbroken):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    Path("elsewhere").mkdir()
    apart = {"cwd": "elsewhere", "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    worker = [*dask, "worker", address, "--no-nanny", "--nthreads", "1", *local]
    cluster = [
        subprocess.Popen(command, **apart)
        for command in ([*dask, "scheduler", "--port", port, *local], worker, worker)
    ]
    try:
        command = arguments(faces, "recipe", "--folds", 3, "--scheduler", address)
        cluster.append(subprocess.Popen([sys.executable, "-m", "spdrf", *command]))
        held = Path(f"/proc/{cluster[1].pid}/fd")
        wait_for(lambda: "fold-" in subprocess.getoutput(f"ls -l {held}"))
        cluster[1].kill()
        assert cluster[-1].wait(120) == 0
    finally:
        for process in cluster:
            process.kill()
            process.wait()
    assert_as_unbroken(folds=3)


@pytest.fixture
def cluster():
    """Two workers of three threads each, under the nanny that Slurm's have too."""
    with LocalCluster(
        n_workers=2, threads_per_worker=3, host="127.0.0.1", dashboard_address=None
    ) as started:
        yield started.scheduler_address


def test_a_cluster_gives_each_worker_one_job_and_all_its_cores(recipe, faces, cluster):
    Path("probe.py").write_text(PROBE)
    with Client(cluster, set_as_default=False) as client:
        client.upload_file("probe.py")
        client.run(lambda: __import__("probe").watch())
        for run, share in (("first", 1), ("second", 0.5)):  # They live on, and see the edit.
            (recipe / "pace.prototxt").write_text(f'method {{ name: "own" rate_share: {share} }}')
            train(faces.file, recipe, run, methods="own", folds=4, scheduler=cluster, quiet=True)
        seen = client.run(lambda: __import__("probe").seen).values()
        with pytest.raises(SpdrfError, match=r"GPU 99|no GPU support") as refusal:
            train(
                faces.file, recipe, "third", methods="own", gpus=[99], scheduler=cluster, quiet=True
            )
    assert all(seen) and sum(map(len, seen)) == 8 and {x for own in seen for x in own} == {(1, 3)}
    assert "base_lr: 0.015" in Path("second/own/fold-0/pace-00/solver.prototxt").read_text()
    assert Path("third/settings.json").exists(), refusal  # So it was a worker that refused.


def test_stopping_the_command_stops_a_clusters_jobs(recipe, faces, cluster):
    append(recipe / "pace.prototxt", "pretrain_steps: 10000000")
    command = [sys.executable, "-m", "spdrf", *arguments(faces, "recipe", "--scheduler", cluster)]
    with subprocess.Popen(command) as process:
        wait_for(lambda: any("Iteration 0" in x.read_text() for x in Path().glob("run/caffe.log")))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    wait_for(lambda: list(Path().glob("run/**/snapshot-*.npz")))


def test_several_gpus_get_a_job_each():
    assert [Workers.of(jobs, None, [0, 1]).count for jobs in (None, 1, 4)] == [2, 2, 4]


def test_child_processes_keep_every_core():
    """libxsmm asks OpenMP to bind threads, which would put all workers on the first core."""
    child = "import os, caffe; print(len(os.sched_getaffinity(0)))"
    parent = f"import subprocess, sys, caffe; subprocess.run([sys.executable, '-c', {child!r}])"
    cores = subprocess.check_output([sys.executable, "-c", parent], text=True)
    assert int(cores) == len(os.sched_getaffinity(0))


def test_heads_on_cached_features_take_a_core_each(monkeypatch):
    monkeypatch.setattr(backend, "thread_count", lambda: 3)
    chosen = Workers(None)
    assert [chosen.for_heads(*x).count for x in ((9, 1e3), (2, 1e3), (9, 1))] == [3, 2, 1]
    for told in (Workers(1), Workers(None, gpus=[0])):
        assert told.for_heads(9, 1e3).in_process
