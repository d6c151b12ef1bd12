"""The GPU check's plumbing, as far as it runs without a GPU."""

import json
import os
import subprocess
import sys
import time

import pytest

from support import ROOT, run_python, write_lines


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
    date, record = script("gpu_record").date_by_content, tmp_path / "build-gpu" / "sources.json"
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


def test_a_step_that_runs_out_of_time_leaves_the_next_its_share(script, tmp_path):
    check, log = script("gpu_stages"), tmp_path / "tune.log"
    steps = [
        check.Step([check.Command(["sleep", "600"])], 599.5),
        check.Step([check.Command(["echo", "fit"])]),
    ]
    assert check.run_stage("tune", steps, log, time.monotonic() + 600, "cuda") == "OUT OF TIME"
    assert log.read_text().endswith("\nfit\n")


def test_a_step_with_no_time_at_all_does_not_stop_the_next(script, tmp_path):
    check, log = script("gpu_stages"), tmp_path / "tune.log"
    steps = [check.Step([check.Command(["false"])], 601), check.Step([check.Command(["echo", "fit"])])]
    assert check.run_stage("tune", steps, log, time.monotonic() + 600, "cuda") == "OUT OF TIME"
    assert log.read_text().endswith("\nfit\n")


def test_installing_constants_keeps_the_timings_behind_them(script, tmp_path, monkeypatch):
    check, build = script("gpu_record"), tmp_path / "build"
    places = {"ROOT": tmp_path, "BUILD": build, "RESULTS": build / "results", "PREVIOUS": build / "previous"}
    for name, path in (places | {"VERDICTS": build / "results/verdicts.json"}).items():
        monkeypatch.setattr(check, name, path)
    logs, names = build / "logs", ["bench.log", "sm_90.h.new", "summary.log", "tune.jsonl", "tune.log"]
    logs.mkdir(parents=True)
    record = check.earlier_record("a card", logs) | {
        "verdicts": {"tune": ["passed", 1], "bench": ["passed", 1]}
    }
    check.VERDICTS.write_text(json.dumps(record))
    for name in [*names, "notes.txt"]:
        (logs / name).write_text(name)
    assert check.earlier_record("a card", logs) == record

    (tmp_path / "sm_90.h").write_text("tuned")
    assert check.earlier_record("a card", logs)["verdicts"] == {}
    assert [path.name for path in logs.iterdir()] == ["notes.txt"]
    assert sorted(path.read_text() for path in check.PREVIOUS.iterdir()) == names


def test_a_failure_stands_until_its_own_workloads_pass(script):
    after = script("gpu_record").open_failures
    failed = after([], "bench", "conv", "FAILED")
    assert failed == [["bench", "conv"]]
    for call in [("bench", "pool", "passed"), ("peer", "", "passed"), ("bench", "conv", "OUT OF TIME")]:
        assert after(failed, *call) == failed
    assert after(failed, "bench", "conv", "passed") == after(failed, "bench", "", "passed") == []


def test_every_stage_and_the_constants_fit_into_eight_files(script, tmp_path, monkeypatch):
    check, logs = script("gpu_record"), tmp_path / "logs"
    monkeypatch.setattr(check, "RESULTS", tmp_path)
    monkeypatch.setattr(check, "MAX_JOINED_BYTES", 100)
    logs.mkdir()
    for name in ["build", *script("gpu_settings").STAGES]:
        (logs / f"{name}.log").write_text(f"start of {name} {'.' * 1000} end of {name}")
        if name in check.CHECKS:
            check.join_log(logs / f"{name}.log")
    assert len([*logs.iterdir(), "summary.log", "tune.jsonl", "sm_90.h.new"]) == 8
    joined = (logs / "checks.log").read_text()
    assert len(joined) < 1000
    assert all(f"{end} of {name}" in joined for name in check.CHECKS for end in ("start", "end"))


def test_the_checks_cover_the_fused_kernels_whatever_the_callers_switch(script, tmp_path):
    check, settings = script("gpu_stages"), script("gpu_settings")
    stages = check.stages("cuda", "", settings.Machine("", "a card", "90"), tmp_path)
    assert set(stages) == set(settings.STAGES)
    switches = [command.environment[check.SWITCH] for command in stages["python"][0].commands]
    assert sorted(switches) == ["0", "0", "1", "1"]
    runs = [command for step in stages["sanitizer"] for command in step.commands]
    assert {(run.words[2], run.environment.get("DISCOSPHERE_TEST_KERNELS")) for run in runs} == {
        (tool, kernels)
        for tool in ("memcheck", "racecheck", "synccheck")
        for kernels in (None, "fused", "folded")
    }


def test_the_summary_puts_both_ways_beside_the_floor_and_the_peer(script, tmp_path):
    off = {"name": "conv-1deg", "type": "float32", "setting": "default", "switch": "off"}
    off |= {"forward": 1, "backward": 2, "floor": 0.5}
    write_lines(tmp_path / "bench-1.jsonl", [off | {"forward": 7}, off | {"name": "pool-2d"}])
    write_lines(tmp_path / "bench-2.jsonl", [off, off | {"setting": "TF32", "forward": 9}])
    write_lines(tmp_path / "bench-3.jsonl", [off | {"switch": "on", "backward": 1}])
    (tmp_path / "bench-4.jsonl").write_text('{"name": "cut sh')

    def beside(name, switch, step, agrees=True):
        ours = {"forward": step / 4, "backward": 3 * step / 4, "step": step}
        peer = {"step": 0.02, "version": "0.9.3", "kernels": []}
        return {"name": name, "switch": switch, "agrees": agrees, "ours": ours, "peer": peer}

    one = [beside("conv-1deg", "off", 0.004), beside("conv-1deg", "on", 0.002)]
    other = [beside("conv-up", "off", 0.001), beside("conv-up", "on", 0.0004, agrees=False)]
    write_lines(tmp_path / "peer-1.jsonl", one + other)
    now, earlier = {"bench": ["passed", 12]}, {"bench": ["FAILED", 1], "peer": ["FAILED", 3]}
    published = ROOT / "bench" / "gpu_workloads.json"
    text = script("gpu_summary").summary(
        "a card", ["bench", "peer", "profile"], now, earlier, tmp_path, published
    )
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert rows[2:8] == [
        "conv-1deg float32 off 1.000 2.000 0.500 6.0 20.000 5.0 0.81",
        "conv-1deg float32 on 1.000 1.000 0.500 4.0 20.000 10.0 0.81",
        "pool-2d float32 off 1.000 2.000 0.500 6.0 - - -",
        "pool-2d - on - - - - - - -",
        "conv-up - off 0.250 0.750 - - 20.000 20.0 -",
        "conv-up - on 0.100 0.300 - - 20.000 DIFFERS -",
    ]
    assert "kernels on this device for NOTHING" in text
    assert "Switch off, peer ÷ ours: geometric mean 10.0 of 2, least 5.0 on conv-1deg." in rows
    assert "Switch on, peer ÷ ours: geometric mean 10.0 of 1, least 10.0 on conv-1deg." in rows
    assert rows[-3:] == ["bench passed 12 s", "peer FAILED 3 s in an earlier call", "profile not run"]


@pytest.mark.parametrize(
    ("failing", "left", "problems"),
    [
        (("on", "start"), {"peer", "off"}, 1),
        (("on", "time"), {"peer", "off"}, 1),
        (("peer", "start"), set(), 0),
        (("peer", "time"), set(), 0),
    ],
)
def test_a_crash_with_the_switch_on_leaves_the_other_figures(script, monkeypatch, failing, left, problems):
    peer, found = script("gpu_peer"), []

    def side(name):
        def answer(method, **_):
            if (name, method) == failing:
                raise peer.SideFailed(name, "it crashed")
            return {"step": 1}

        return answer

    monkeypatch.setattr(peer, "largest_difference", lambda *_: 0)
    monkeypatch.setattr(peer, "TURN_SECONDS", 0)
    sides = {name: side(name) for name in ("peer", "off", "on")}
    assert set(peer.measure({"name": "conv"}, sides, found)) == left
    assert len(found) == problems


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


def test_the_tests_refuse_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_python("-m", "pytest", "--collect-only", "--device", "cuda", cwd=ROOT)
    assert result.returncode != 0
    assert "--device is cuda, but" in result.stderr


@pytest.mark.parametrize(
    ("error", "status"),
    [("ModuleNotFoundError(\"No module named 'torch_harmonics'\")", 77), ("OSError('broken')", 1)],
)
@pytest.mark.parametrize("program", ["compare.py", "gpu_peer.py"])
def test_the_comparison_skips_an_absent_peer_and_fails_on_a_broken_one(
    tmp_path, monkeypatch, program, error, status
):
    (tmp_path / "torch_harmonics.py").write_text(f"raise {error}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = run_python(ROOT / "bench" / program, cwd=tmp_path)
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


def test_the_harmonics_stage_passes_a_rehearsal(script, tmp_path, monkeypatch):
    check, settings = script("gpu_stages"), script("gpu_settings")
    monkeypatch.chdir(ROOT)
    steps = check.stages("cpu", "", settings.find_machine("cpu"), tmp_path)["harmonics"]
    log = tmp_path / "harmonics.log"
    assert check.run_stage("harmonics", steps, log, time.monotonic() + 300, "cpu") == check.PASSED
    assert "round trip, 8" in log.read_text()
    assert "convolution, 8" in log.read_text()
