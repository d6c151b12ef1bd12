"""The GPU check's plumbing, as far as it runs without a GPU."""

import importlib
import json
import os
import subprocess
import sys
import time

import pytest

from support import ROOT, run_python

BENCH = ROOT / "build" / "tests" / "cuda" / "discosphere_gpu_bench"


@pytest.fixture
def script(monkeypatch):
    for folder in ("scripts", "bench"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


def test_a_stage_that_runs_out_of_time_keeps_its_output_and_leaves_no_process(script, tmp_path):
    runner, log = script("stage_runner"), tmp_path / "log"
    stubborn = runner.Command(["bash", "-c", "trap '' INT; sleep 600 & echo $!; wait"], "slow")
    assert runner.run_together([stubborn], log, time.monotonic() + 2) == runner.OUT_OF_TIME
    label, child = log.read_text().splitlines()[1].split()
    assert label == "[slow]"
    state = subprocess.run(["cat", f"/proc/{child}/stat"], capture_output=True, text=True).stdout
    assert not state or state.split()[2] == "Z"


@pytest.mark.parametrize(
    ("commands", "verdict"),
    [
        (["true", "true"], "passed"),
        (["true", "exit 77"], "skipped"),
        (["exit 77", "false"], "FAILED"),
        (["kill -SEGV $$"], "FAILED"),
    ],
)
def test_the_worst_command_decides_a_stage(script, tmp_path, commands, verdict):
    runner = script("stage_runner")
    shells = [runner.Command(["bash", "-c", command]) for command in commands]
    assert runner.run_together(shells, tmp_path / "log", time.monotonic() + 600) == verdict


def test_a_missing_program_fails_its_stage_by_name(script, tmp_path):
    runner, log = script("stage_runner"), tmp_path / "log"
    assert runner.run_together([runner.Command(["no-such-tool"])], log, time.monotonic() + 600) == "FAILED"
    assert "no-such-tool is not installed" in runner.excerpt(log)


def test_only_a_changed_content_makes_a_source_newer(script, tmp_path):
    date, record = script("gpu_check").date_by_content, tmp_path / "build-gpu" / "sources.json"
    copied, edited = tmp_path / "build-gpu-deps" / "a.h", tmp_path / "b.cpp"
    for path in (record, copied):
        path.parent.mkdir()
    for path in (copied, edited):
        path.write_text("first")
    assert date(tmp_path, record)
    first = copied.stat().st_mtime_ns

    os.utime(copied, ns=(first + 10**12,) * 2)
    (tmp_path / "nohup.out").write_text("no source")
    assert not date(tmp_path, record)
    edited.write_text("second")
    os.utime(edited, (0, 0))
    assert date(tmp_path, record)
    assert copied.stat().st_mtime_ns == first < edited.stat().st_mtime_ns


def test_the_summary_puts_each_workload_beside_its_floor_and_the_peer(script, tmp_path):
    own = {
        "name": "conv-1deg",
        "type": "float32",
        "setting": "default",
        "forward": 1,
        "backward": 2,
        "floor": 0.5,
    }
    lines = [own, own | {"setting": "TF32", "forward": 9}, own | {"name": "pool-2d"}]
    (tmp_path / "bench-1.json").write_text(
        json.dumps(own | {"forward": 7}) + "\n" + json.dumps(lines.pop()) + "\n"
    )
    (tmp_path / "bench-2.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    ours = {"forward": 0.001, "backward": 0.003, "step": 0.004}
    peer = {"step": 0.02, "version": "0.9.3", "kernels": []}
    (tmp_path / "peer-1.json").write_text(json.dumps([{"name": "conv-1deg", "ours": ours, "peer": peer}]))
    now, earlier = {"bench": ["passed", 12]}, {"bench": ["FAILED", 1], "peer": ["FAILED", 3]}
    published = ROOT / "bench" / "gpu_workloads.json"
    text = script("gpu_summary").summary(
        "a card", ["bench", "peer", "profile"], now, earlier, tmp_path, published
    )
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert rows[2:4] == [
        "conv-1deg float32 1.000 2.000 0.500 6.0 20.000 5.0 0.81",
        "pool-2d float32 1.000 2.000 0.500 6.0 - - -",
    ]
    assert "kernels on this device for NOTHING" in text
    assert rows[-3:] == ["bench passed 12 s", "peer FAILED 3 s in an earlier call", "profile not run"]


def test_kernels_are_ranked_by_their_total_time(script):
    table = """==PROF== Connected to process 1 (python)
"ID","Kernel Name","Block Size","gpu__time_duration.sum"
"","","","ns"
"0","void often<(int)9>(float *, int)","(32, 8, 1)","700"
"1","once()","(32, 8, 1)","1,200"
"2","void often<(int)9>(float *, int)","(32, 8, 1)","800"
"""
    assert script("gpu_profile").launches_by_kernel(table) == [
        ("void often<(int)9>(float *, int)", [(700, 0), (800, 2)]),
        ("once()", [(1200, 1)]),
    ]


@pytest.mark.skipif(not BENCH.exists(), reason="the GPU benchmark is not built; it needs nvcc")
def test_the_benchmark_starts_with_the_named_workloads_and_survives_one_that_throws(tmp_path):
    def workload(name, layer, **args):
        shapes = {"in_channels": 4, "out_channels": 4, "in_shape": [6, 8], "out_shape": [6, 8]}
        return {"name": name, "layer": layer, "batch": 1, "args": shapes | args}

    conv = workload("conv", "DiscreteContinuousConvS2", kernel_shape=[3])
    more = [workload("bad", "AttentionS2", num_heads=3), workload("global", "AttentionS2")]
    (tmp_path / "a.json").write_text(json.dumps([conv]))
    (tmp_path / "b.json").write_text(json.dumps({"first": ["global", "bad"], "workloads": more}))
    command = [BENCH, "cpu", "a.json", "b.json", "", "figures"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 1
    assert "num_heads is 3" in result.stdout
    assert "FAILED: bad, default" in result.stdout
    figures = [json.loads(line) for line in (tmp_path / "figures").read_text().splitlines()]
    assert [(line["name"], line["setting"]) for line in figures] == [
        ("global", "default"),
        ("conv", "default"),
        *(
            (name, setting)
            for name in ("global", "conv")
            for setting in ("bfloat16", "TF32", "channels first")
        ),
    ]
    assert all(line[key] > 0 for line in figures for key in ("forward", "backward", "floor"))


def test_the_tests_refuse_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_python("-m", "pytest", "--collect-only", "--device", "cuda", cwd=ROOT)
    assert result.returncode != 0
    assert "--device is cuda, but" in result.stderr


@pytest.mark.parametrize(
    ("error", "status"),
    [("ModuleNotFoundError(\"No module named 'torch_harmonics'\")", 77), ("OSError('broken')", 1)],
)
def test_the_comparison_skips_an_absent_peer_and_fails_on_a_broken_one(tmp_path, monkeypatch, error, status):
    (tmp_path / "torch_harmonics.py").write_text(f"raise {error}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = run_python(ROOT / "bench" / "compare.py", cwd=tmp_path)
    assert result.returncode == status
    assert f"does not import ({error.partition('(')[0]}: " in result.stdout


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GPU_STAGES", "tests bnech"),
        ("GPU_SECONDS", "ten"),
        ("GPU_DEVICE", "cuda:1"),
        ("GPU_WORKLOADS", "("),
        ("GPU_WORKLOADS", "nope"),
        ("GPU_LOGS", __file__),
        ("JOBS", "0"),
    ],
)
def test_a_bad_setting_is_refused_before_the_build(name, value):
    environment = os.environ | {"PYTHON": sys.executable, name: value}
    result = subprocess.run(
        [ROOT / "scripts" / "gpu-check.sh"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith(name)
    assert value.split()[-1] in result.stderr
