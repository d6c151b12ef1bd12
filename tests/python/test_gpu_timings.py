"""The GPU benchmark's timings, and the fit of the cost model to them, as far as they run without a GPU."""

import json
import random
import shutil
import subprocess
import sys

import pytest

from support import ROOT, write_lines

BENCH = ROOT / "build" / "tests" / "cuda" / "discosphere_gpu_bench"
needs_bench = pytest.mark.skipif(not BENCH.exists(), reason="the GPU benchmark is not built; it needs nvcc")


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def workload(name, layer, **args):
    shapes = {"in_channels": 4, "out_channels": 4, "in_shape": [6, 8], "out_shape": [6, 8]}
    return {"name": name, "layer": layer, "batch": 1, "args": shapes | args}


def run_bench(mode, workloads, first, folder):
    (folder / "a.json").write_text(json.dumps(workloads[:1]))
    (folder / "b.json").write_text(json.dumps({"first": first, "workloads": workloads[1:]}))
    command = [BENCH, *mode, "cpu", "a.json", "b.json", "", "figures"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    return result, read_lines(folder / "figures")


@needs_bench
def test_the_benchmark_starts_with_the_named_workloads_and_survives_one_that_throws(tmp_path):
    conv = workload("conv", "DiscreteContinuousConvS2", kernel_shape=[3])
    more = [workload("bad", "AttentionS2", num_heads=3), workload("global", "AttentionS2")]
    result, figures = run_bench([], [conv, *more], ["global", "bad"], tmp_path)
    assert result.returncode == 1
    assert "num_heads is 3" in result.stdout
    assert "FAILED: bad, default, switch on" in result.stdout
    assert [(line["name"], line["setting"], line["switch"]) for line in figures] == [
        (name, setting, switch)
        for settings in (["default"], ["bfloat16", "TF32"], ["channels first"])
        for name in ("global", "conv")
        for setting in settings
        for switch in ("off", "on")
    ]
    assert all(line[key] > 0 for line in figures for key in ("forward", "backward", "floor"))


@pytest.fixture
def fit(script, tmp_path, monkeypatch, capsys):
    """Runs the fit's command line on timings, into tmp_path. Returns its status and what it printed."""

    def run(timings, *more):
        write_lines(tmp_path / "tune.jsonl", timings)
        words = [tmp_path / "tune.jsonl", "--card", "NVIDIA H100 80GB HBM3", "--into", tmp_path, *more]
        monkeypatch.setattr(sys, "argv", ["gpu_fit.py", *map(str, words)])
        return script("gpu_fit").main(), capsys.readouterr().out

    return run


@needs_bench
def test_a_rehearsal_times_distinct_candidates_and_writes_nothing_to_install(tmp_path, fit):
    wide = {"in_channels": 32, "out_channels": 32, "in_shape": [12, 16], "theta_cutoff": 0.6}
    workloads = [
        workload("conv", "DiscreteContinuousConvS2", kernel_shape=[3], **wide),
        workload("up", "DiscreteContinuousConvTransposeS2", kernel_shape=[3], groups=4)
        | {"type": "bfloat16"},
        workload("local", "NeighborhoodAttentionS2", **wide),
        workload("bad", "NeighborhoodAttentionS2", num_heads=3),
        workload("global", "AttentionS2"),
    ]
    result, timings = run_bench(["tune"], workloads, ["bad"], tmp_path)
    assert result.returncode == 1
    assert [line for line in result.stdout.splitlines() if "FAILED" in line] == [
        f"FAILED: bad, {setting}, default kernels" for setting in ("default", "bfloat16", "TF32")
    ]
    assert list(dict.fromkeys((line["name"], line["setting"]) for line in timings)) == [
        *((name, "default") for name in ("conv", "up", "local")),
        *((name, setting) for name in ("conv", "local") for setting in ("bfloat16", "TF32")),
    ]
    assert len({(line["name"], line["setting"], line["plan"]) for line in timings}) == len(timings)
    passes = [line[name] for line in timings for name in ("forward", "backward")]
    assert all(line["agrees"] for line in timings)
    assert all(own["milliseconds"] > 0 for own in passes)
    # The candidates reach every kind of work, so the fit can find every constant.
    assert [kind for kind in passes[0]["work"] if not any(own["work"][kind] for own in passes)] == []

    assert fit(timings)[0] == 0
    [header] = tmp_path.glob("sm_*")
    assert header.name == "sm_90.h.rehearsal"
    assert "#error" in header.read_text()
    assert "Measured" not in header.read_text()


def made_up_timings(costs, kinds, noise=0.0, architecture=90):
    """Each pass has three of the kinds, which take 0.01 to 10 ms each."""
    chance = random.Random(0)

    def one_pass():
        times = {kind: 10 ** chance.uniform(-2, 1) for kind in chance.sample(kinds, 3)}
        work = {kind: 1e9 * times[kind] / cost if kind in times else 0 for kind, cost in costs.items()}
        return {"milliseconds": sum(times.values()) * chance.gauss(1, noise), "work": work}

    common = {"setting": "default", "agrees": True, "device": "cuda", "costs": architecture}
    return [
        common
        | {"name": f"layer {n // 10}", "candidate": f"candidate {n}", "plan": f"plan {n}"}
        | {"forward": one_pass(), "backward": one_pass()}
        for n in range(200)
    ]


@pytest.fixture
def present(script):
    return script("gpu_costs").read_costs(ROOT / "gpu" / "costs" / "sm_90.h")


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 0.03), (0.05, 0.08)])
def test_the_fit_finds_known_constants_and_keeps_those_of_no_timing(
    script, tmp_path, fit, present, noise, tolerance
):
    unused, *used = reversed(present)
    true = present | {kind: present[kind] * 2 ** (n % 5 - 2) for n, kind in enumerate(used)}
    status, text = fit(made_up_timings(true, used, noise))
    header = tmp_path / "sm_90.h.new"
    found = script("gpu_costs").read_costs(header)
    assert status == 0
    assert found == pytest.approx(true, rel=tolerance)
    assert found[unused] == present[unused]
    assert header.read_text().startswith("// Measured on NVIDIA H100 80GB HBM3.")
    assert f"kept as they were: {unused}." in header.read_text()
    assert f"cp {header} gpu/costs/sm_90.h" in text
    assert "The new picks: geometric mean 1.00" in text
    assert "The old picks: geometric mean 1.00" not in text
    assert "WARNING" not in text


def test_timings_that_the_model_cannot_explain_get_a_warning(fit, present):
    timings, chance = made_up_timings(present, list(present)), random.Random(1)
    for timing in timings:
        for name in ("forward", "backward"):
            timing[name]["milliseconds"] *= 10 ** chance.uniform(-2, 2)
    assert "WARNING: the new constants fit the timings poorly" in fit(timings)[1]


def test_constants_that_pick_worse_get_a_warning(script, present, capsys):
    skewed = {kind: cost * 100 ** (n % 2) for n, (kind, cost) in enumerate(present.items())}
    script("gpu_fit").print_picks(made_up_timings(present, list(present)), present, skewed)
    assert "WARNING: the new constants pick slower candidates" in capsys.readouterr().out


def test_a_broken_line_of_timings_is_named_and_a_cut_or_blank_one_is_skipped(script, tmp_path, present):
    read, path = script("gpu_fit").read_timings, tmp_path / "tune.jsonl"
    timing = made_up_timings(present, list(present))[0]
    good = json.dumps(timing)
    for text in (good, f"{good}\n\n", f"{good}\n{good[:50]}"):
        path.write_text(text)
        assert read([path]) == [timing]
    times = ({"forward": timing["forward"] | {"milliseconds": value}} for value in (0, -1, None))
    changed = (json.dumps(timing | change) for change in [*times, {"costs": 89}, {"backward": {}}])
    for bad in ["not json", "[1]", f"{good[:50]}\n", *changed]:
        path.write_text(f"{good}\n{bad}")
        with pytest.raises(SystemExit, match="tune.jsonl:2 is not a timing"):
            read([path])


def test_work_that_seems_to_gain_time_does_not_become_free(script, present):
    timings = made_up_timings(present, [kind for kind in present if kind != "launch"])
    for timing in timings[::2]:
        timing["forward"]["milliseconds"] /= 2
        timing["forward"]["work"]["launch"] = 1e9 * timing["forward"]["milliseconds"] / present["launch"]
    assert script("gpu_fit").fit(timings, present)["launch"] == pytest.approx(
        present["launch"] / 20, rel=0.01
    )


def test_a_fast_but_wrong_candidate_neither_wins_nor_moves_the_constants(script, tmp_path, fit, present):
    timings = made_up_timings(present, list(present))
    instant = {name: timings[0][name] | {"milliseconds": 1e-6} for name in ("forward", "backward")}
    status, text = fit(
        [*timings, timings[0] | instant | {"candidate": "cheat", "plan": "cheat", "agrees": False}]
    )
    assert status == 1
    assert "cheat" not in text
    assert script("gpu_costs").read_costs(tmp_path / "sm_90.h.new") == present


def test_the_fit_refuses_timings_of_two_cards_or_of_another_model(fit, present):
    timings = made_up_timings(present, list(present))
    with pytest.raises(SystemExit, match="sm_80.h and sm_90.h"):
        fit([*timings[1:], timings[0] | {"costs": 80}])
    with pytest.raises(SystemExit, match="differ in magic"):
        fit(made_up_timings(present | {"magic": 1}, list(present)))


def test_the_written_header_replaces_the_one_that_the_card_uses(script, tmp_path, fit, present):
    timings = made_up_timings(present, list(present)[:5], architecture=80)
    _, text = fit(timings, "--architecture", "89")
    assert "sm_89 has no constants of its own, and uses those of sm_80.h" in text
    written = (tmp_path / "sm_80.h.new").read_text()
    if formatter := shutil.which("clang-format-22"):
        command = [formatter, "--assume-filename=gpu/costs/sm_80.h"]
        assert subprocess.check_output(command, input=written, cwd=ROOT, text=True) == written

    (tmp_path / "discosphere").symlink_to(ROOT)
    costs = script("gpu_costs").read_costs(tmp_path / "sm_80.h.new")
    assert list(costs) == list(present)
    claims = [f"kSm80.picoseconds.{kind} == {cost!r}" for kind, cost in costs.items()]
    claims += ["kSm80.architecture == 80", f"kKindsOfWork.size() == {len(costs)}"]
    program = '#include "sm_80.h.new"\nusing namespace discosphere::detail::gpu;\n'
    (tmp_path / "a.cpp").write_text(program + "".join(f"static_assert({claim});\n" for claim in claims))
    command = ["c++", "-std=c++20", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-I.", "a.cpp"]
    subprocess.run(command, cwd=tmp_path, check=True)
