"""Links, permissions and odd names, for `save`, `load` and the commands."""

import errno
import os
import tempfile
from pathlib import Path

import pytest
import torch

import discosphere as ds
from discosphere.__main__ import main
from support import conv

NOT_UTF8 = os.fsdecode(b"caf\xe9")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_holds(path, layer):
    ds.load(loaded := conv(), path, "torch-harmonics-0.9.3")
    assert torch.equal(loaded.weight, layer.weight)


def test_saving_follows_a_chain_of_relative_links_to_a_new_file():
    os.makedirs("runs/7/links")
    os.symlink("runs/7/links", "folder")
    os.symlink("folder/best", "latest")
    os.symlink("../model", "folder/best")
    ds.save(layer := conv(), "latest")
    assert os.path.islink("latest")
    assert os.path.islink("folder/best")
    assert_holds("runs/7/model", layer)


def test_an_open_file_without_a_name_is_refused():
    with (
        tempfile.TemporaryFile(dir=".") as file,
        pytest.raises(ValueError, match="open file that has no name"),
    ):
        ds.save(conv(), f"/dev/fd/{file.fileno()}")
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["model", "link"])
def test_a_read_only_file_is_kept(name):
    ds.save(layer := conv(), "model")
    os.symlink("model", "link")
    os.chmod("model", 0o444)
    with pytest.raises(PermissionError, match=f"{name}.*read-only"):
        ds.save(conv(), name)
    assert_holds("model", layer)
    assert sorted(os.listdir()) == ["link", "model"]


@pytest.mark.parametrize("function", [ds.save, ds.load])
def test_a_nul_does_not_name_another_file(function):
    ds.save(layer := conv(), "model")
    with pytest.raises(ValueError, match='NUL character after "model"'):
        function(conv(), "model\0.new")
    assert_holds("model", layer)


@pytest.mark.parametrize("function", [ds.save, ds.load])
@pytest.mark.parametrize("stem", ["plain", NOT_UTF8], ids=ascii)
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("{}/model", errno.ENOENT),
        ("{}.astray", errno.ENOENT),
        ("{}.loop", errno.ELOOP),
        ("{}.file/model", errno.ENOTDIR),
        pytest.param("{}" + "x" * 300, errno.ENAMETOOLONG, id="long"),
    ],
)
def test_the_systems_error_is_reported_for_any_name(function, stem, name, code):
    os.symlink("missing/model", f"{stem}.astray")
    os.symlink(f"{stem}.loop", f"{stem}.loop")
    Path(f"{stem}.file").touch()
    with pytest.raises(OSError, match=os.strerror(code)) as raised:
        function(conv(), name.format(stem))
    assert raised.value.errno == code
    assert len(os.listdir()) == 3


@pytest.mark.parametrize("function", [ds.save, ds.load])
def test_a_folder_is_refused_under_any_name(function):
    os.mkdir(NOT_UTF8)
    with pytest.raises(ValueError, match=r"caf\\xe9.*is not a file"):
        function(conv(), NOT_UTF8)


@pytest.mark.parametrize("name", [NOT_UTF8, os.fsencode(NOT_UTF8), "x" * 255], ids=["text", "bytes", "long"])
def test_any_valid_name_works(name):
    ds.save(layer := conv(), name)
    assert_holds(name, layer)
    with open(name, "wb") as file:
        torch.save(layer.state_dict(), file)
    assert_holds(name, layer)


def test_the_commands_print_any_name(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["discosphere", *arguments])
        return main(), "".join(capsys.readouterr())

    torch.save(conv().state_dict(), "old.pt")
    assert run("to-safetensors", "old.pt", NOT_UTF8) == (0, "wrote 2 tensors to caf\\xe9\n")
    assert run("verify", NOT_UTF8)[0] == 0
    for arguments in (("list", f"{NOT_UTF8}/a"), ("to-safetensors", "old.pt", f"{NOT_UTF8}/a")):
        status, output = run(*arguments)
        assert (status, "Not a directory" in output) == (1, True)
