"""examples/serve and the wheel's CMake package, as a user meets them."""

import os
import re
import runpy
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch

import discosphere as ds
from discosphere.__main__ import main
from support import ROOT, assert_close, run_python

PACKAGE = Path(ds.__file__).parent
TORCH = Path(torch.__file__).parent
EXAMPLE = ROOT / "examples" / "serve"
DEMO = Path(os.environ.get("DISCOSPHERE_DEMO", ROOT / "build" / "examples" / "demo"))
SERVE_MODULES = DEMO.with_name("serve_modules")
pytestmark = pytest.mark.skipif(
    not (PACKAGE / "cmake").exists(), reason=f"{PACKAGE} is not from a wheel; `make python` installs one"
)


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def output_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def configure(source, build, cmake_dir, *flags):
    as_needed = "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed"
    return run("cmake", "-S", source, "-B", build, f"-Ddiscosphere_DIR={cmake_dir}", as_needed, *flags)


def libraries_of(program):
    return {
        name: Path(path).resolve()
        for name, path in re.findall(r"(\S+) => (.*) \(", run("ldd", program).stdout)
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the example, after the commands of its manual."""
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("serving") / "my server")
    # Precompiled headers would add a third to the time, and be used once.
    script = (
        "import runpy, torch._inductor.config as config\n"
        "config.aot_inductor.precompile_headers = False\n"
        "runpy.run_path('train.py', run_name='__main__')"
    )
    output_of(run_python("-c", script, cwd=folder))
    cmake_dir = output_of(run_python("-m", "discosphere", "cmake-dir", cwd=folder)).removesuffix("\n")
    output_of(configure(folder, folder / "build", cmake_dir))
    output_of(run("cmake", "--build", folder / "build", "--target", "serve"))
    return folder


@pytest.fixture(scope="module")
def model(project):
    model = runpy.run_path(project / "train.py")["Smoother"]()
    ds.load(model, project / "model.safetensors")
    return model.requires_grad_(False)


def serve(project, x, model_file="model.pt2", program="build/serve", files=("x.pt", "y.pt")):
    torch.save(x, project / "x.pt")
    (project / "y.pt").unlink(missing_ok=True)
    return run(program, model_file, *files, cwd=project)


@pytest.mark.parametrize(("batch", "layout"), [(1, torch.contiguous_format), (5, torch.channels_last)])
def test_an_exported_model_gives_pythons_outputs(project, model, batch, layout):
    x = torch.randn(batch, 2, 32, 64).contiguous(memory_format=layout)
    output_of(serve(project, x))
    assert_close(torch.load(project / "y.pt"), model(x))


@pytest.mark.skipif(not SERVE_MODULES.exists(), reason=f"{SERVE_MODULES} is not built; `make test` builds it")
def test_a_model_rebuilt_from_modules_gives_pythons_outputs(project, model):
    x = torch.randn(3, 2, 32, 64)
    output_of(serve(project, x, "model.safetensors", SERVE_MODULES))
    assert_close(torch.load(project / "y.pt"), model(x))


def test_the_server_loads_the_wheels_libraries_and_no_python(project):
    libraries = libraries_of(project / "build" / "serve")
    assert not [name for name in libraries if "python" in name]
    for name in {"libdiscosphere.so", "libdiscosphere_basis.so"} | {n for n in libraries if "hwy" in n}:
        assert libraries[name].parent == PACKAGE.resolve()
    # Only then do they come from the chosen LibTorch, wherever that is.
    direct = output_of(run("readelf", "--dynamic", project / "build" / "serve"))
    cuda = ["torch_cuda", "c10_cuda"] if ds.disco.cuda_kernels_is_available() else []
    for name in ["torch", "torch_cpu", "c10", *cuda]:
        assert f"[lib{name}.so]" in direct


def assert_refused(project, result, message):
    assert result.returncode == 1, result.stderr
    assert re.search(f"^serve: {message}", result.stderr, re.MULTILINE), result.stderr
    assert not (project / "y.pt").exists()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(2, 2, 64, 32), r"holds float of shape \[2, 2, 64, 32\]; .* shape \[2, 32, 64\]"),
        (torch.ones(0, 2, 32, 64), r"holds float of shape \[0, 2, 32, 64\]; pass a batch of one or more"),
        (torch.ones(2, 2, 32, 64).double(), "holds double .* float32"),
        ({"x": torch.ones(1)}, "is x.pt, which is not one tensor; write it with torch.save"),
    ],
)
def test_a_wrong_input_is_explained(project, x, message):
    assert_refused(project, serve(project, x), f"INPUT {message}")


@pytest.mark.parametrize("name", ["missing.pt2", "model.safetensors", "input.pt"])
def test_a_wrong_model_file_is_explained(project, name):
    result = serve(project, torch.ones(1, 2, 32, 64), name)
    assert_refused(project, result, f"MODEL is {name}, which does not load; check the path")


def test_a_package_that_states_no_shape_is_refused(project):
    with zipfile.ZipFile(project / "model.pt2") as old, zipfile.ZipFile(project / "bare.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"sample_shape", b"another_name"))
    result = serve(project, torch.ones(1, 2, 32, 64), "bare.pt2")
    assert_refused(project, result, "MODEL is bare.pt2, .* has no sample_shape")


@pytest.fixture
def moved(tmp_path):
    """The wheel's files in another environment, which has a PyTorch of its own."""
    package = shutil.copytree(PACKAGE, tmp_path / "site" / "discosphere")
    (tmp_path / "site" / "torch").symlink_to(TORCH)
    return package


def find_torch(folder, package, *flags):
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(probe NONE)\nset(CMAKE_SHARED_LIBRARY_SUFFIX .so)\n"
        'find_package(discosphere REQUIRED)\nmessage(STATUS "uses ${DISCOSPHERE_TORCH_ROOT}.")\n'
    )
    return configure(folder, folder / "build", package / "cmake", "--fresh", *flags)


def test_a_moved_package_uses_the_pytorch_beside_it_unless_another_is_named(tmp_path, moved):
    assert f"uses {moved.with_name('torch')}." in output_of(find_torch(tmp_path, moved))
    (tmp_path / "named").symlink_to(TORCH)
    for variable in ("DISCOSPHERE_TORCH_ROOT", "CMAKE_PREFIX_PATH"):
        result = find_torch(tmp_path, moved, f"-D{variable}={tmp_path / 'named'}")
        assert f"uses {tmp_path / 'named'}." in output_of(result)
    for path in (moved / "cmake").iterdir():
        assert not [folder for folder in (ROOT, TORCH) if f"{folder}" in path.read_text()], path


def test_a_libtorch_that_lacks_a_library_is_refused(tmp_path):
    (tmp_path / "partial" / "lib").mkdir(parents=True)
    (tmp_path / "partial" / "include").symlink_to(TORCH / "include")
    missing = "libtorch_cuda.so" if ds.disco.cuda_kernels_is_available() else "libc10.so"
    for library in (TORCH / "lib").glob("*.so"):
        if library.name != missing:
            (tmp_path / "partial" / "lib" / library.name).symlink_to(library)
    result = find_torch(tmp_path, PACKAGE, f"-DDISCOSPHERE_TORCH_ROOT={tmp_path / 'partial'}")
    assert result.returncode == 1
    assert f"{missing}, which is missing. Set DISCOSPHERE_TORCH_ROOT" in " ".join(result.stderr.split())


def test_the_basis_component_links_from_a_moved_package_without_libtorch(tmp_path, moved):
    output_of(configure(ROOT / "tests" / "package", tmp_path / "build", moved / "cmake"))
    output_of(run("cmake", "--build", tmp_path / "build", "--target", "uses_basis"))
    output_of(run(tmp_path / "build" / "uses_basis"))
    libraries = libraries_of(tmp_path / "build" / "uses_basis")
    assert libraries["libdiscosphere_basis.so"].parent == moved.resolve()
    assert "libc10.so" not in libraries


def test_the_wheel_has_each_library_once_and_all_that_its_headers_include(tmp_path):
    names = [path.name for path in PACKAGE.rglob("*.so*")]
    assert len(names) == len(set(names))
    headers = {path.relative_to(PACKAGE / "include") for path in PACKAGE.rglob("*.h")}
    (tmp_path / "all.cpp").write_text("".join(f"#include <{header}>\n" for header in sorted(headers)))
    folders = [PACKAGE / "include", TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", *(f"-I{folder}" for folder in folders)]
    sources = [tmp_path / "all.cpp", ROOT / "tests" / "package" / "uses_split.cpp"]
    included = output_of(run(*compiler, "-M", *sources))
    assert not re.search(
        r"/(hwy|nlohmann)/|/zlib\.h", included
    )  # this machine has them, and a user's may not


def test_cmake_dir_explains_a_package_without_cmake_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["discosphere", "cmake-dir"])
    monkeypatch.setattr("discosphere.__main__.__file__", str(tmp_path / "__main__.py"))
    with pytest.raises(SystemExit, match=f"{re.escape(str(tmp_path))} has no CMake package.*with pip"):
        main()
    assert capsys.readouterr().out == ""
