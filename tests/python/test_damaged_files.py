"""The format as docs/saved-models.md states it, and files that break it."""

import json
import resource
import shutil
import struct
import zlib

import pytest
import safetensors.torch
import torch
from torch.utils.serialization import config

import discosphere as ds
from support import conv


@pytest.fixture
def saved(tmp_path):
    layer, path = conv(kernel_shape=1), tmp_path / "model.safetensors"
    ds.save(layer, path)
    return layer, path, path.read_bytes()


def split(content):
    end = 8 + struct.unpack_from("<Q", content)[0]
    return json.loads(content[8:end]), content[end:]


def joined(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def checksum(header, data):
    tensors = dict(header)
    metadata = tensors.pop("__metadata__")
    text = "".join(
        f"{key}\n{value}\n" for key, value in sorted(metadata.items()) if key != "discosphere.crc32"
    ).encode()
    for name, entry in sorted(tensors.items()):
        text += f"{name}\n{entry['dtype']}\n{str(entry['shape']).replace(' ', '')}\n".encode()
        text += data[slice(*entry["data_offsets"])]
    return str(zlib.crc32(text))


def test_the_checksum_is_the_documented_one(saved):
    header, data = split(saved[2])
    assert header["__metadata__"]["discosphere.crc32"] == checksum(header, data)


def test_every_truncation_and_every_flipped_byte_is_refused(saved):
    layer, path, content = saved
    for place in range(len(content)):
        for damaged in (
            content[:place],
            *(content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :] for bit in (1, 128)),
        ):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="cannot load"):
                ds.load(layer, path)


def test_a_tool_may_add_metadata(saved):
    layer, path, content = saved
    header, data = split(content)
    header["__metadata__"] |= {"author": "someone", "modelspec.title": "Regen"}
    safetensors.torch.save_file(safetensors.torch.load(content), path, header["__metadata__"])
    ds.load(loaded := conv(kernel_shape=1), path)
    assert torch.equal(loaded.weight, layer.weight)
    header["__metadata__"]["discosphere.crc32"] = checksum(header, data)
    path.write_bytes(joined(header, data))
    ds.load(loaded, path)
    path.write_bytes(joined(header, data[::-1]))
    with pytest.raises(ValueError, match="checksum"):
        ds.load(loaded, path)


@pytest.mark.parametrize("checksums", [True, False])
def test_no_flipped_bit_in_a_pickles_directory_changes_the_values(tmp_path, checksums):
    layer, path = torch.nn.Linear(5, 3, bias=False), tmp_path / "p.pt"
    with config.patch({"save.compute_crc32": checksums}):
        torch.save(layer.state_dict(), path)
    content, loaded, refused = path.read_bytes(), torch.nn.Linear(5, 3, bias=False), []
    name = content.rindex(b"p/data/0")
    # The tensor's entry has 46 bytes before its name, and the records that end the file have 98.
    for place in (*range(name - 46, name + 8), *range(len(content) - 98, len(content))):
        for bit in range(8):
            path.write_bytes(content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :])
            loaded.reset_parameters()
            try:
                ds.load(loaded, path)
            except ValueError:
                refused.append((place, bit))
            else:
                assert torch.equal(loaded.weight, layer.weight), (place - name, bit)
    assert (name - 8, 4) in refused  # it marks the member as a folder


def test_a_pickle_that_was_zipped_again_with_its_folders_loads(tmp_path):
    layer, loaded = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    torch.save(layer.state_dict(), tmp_path / "p.pt")
    shutil.unpack_archive(tmp_path / "p.pt", tmp_path, "zip")
    ds.load(loaded, shutil.make_archive(tmp_path / "again", "zip", tmp_path, "p"))
    assert torch.equal(loaded.weight, layer.weight)


def tensor(shape, begin, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


BROKEN = {
    "overlap": joined({"a": tensor([2], 0, 8), "b": tensor([2], 4, 12)}, bytes(12)),
    "leave a gap": joined({"a": tensor([1], 4, 8)}, bytes(8)),
    "truncated": joined({"a": tensor([2**40], 0, 2**42)}, bytes(8)),
    "negative, fractional or huge": joined({"a": tensor([1], 2**64 - 2, 2)}, bytes(4)),
    "impossibly large shape": joined({"a": tensor([2**32, 2**32, 0], 0, 0)}),
    "takes 8 bytes": joined({"a": tensor([2], 0, 4)}, bytes(4)),
    'unknown tensor type "F128"': joined({"a": tensor([1], 0, 16, "F128")}, bytes(16)),
    "header claims": struct.pack("<Q", 2**63) + b"{}",
    "levels": joined(b'{"a":' + b"[" * 10**6),
    "values or": joined(b'{"a":[' + b"{}," * 5 * 10**6),
    "header is not valid": joined({"a": [1]}),
    "format version is 3.*upgrade": joined({"__metadata__": {"discosphere.version": "3"}}),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "does not start as a safetensors file": b"<!DOCTYPE html>",
    "it cannot be read": b"PK\x03\x04" + bytes(50),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_explained_in_little_memory(saved, message):
    layer, path, _ = saved
    path.write_bytes(BROKEN[message])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(ValueError, match=message):
        ds.load(layer, path)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 * 1024  # KiB


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda record: record | {"fingerprint": [1.001 * x for x in record["fingerprint"]]},
            "options are the same",
        ),
        (lambda record: record | {"version": 3}, "version 3.*upgrade"),
        (lambda record: record | {"spec": 3}, "record of the layer is not valid"),
    ],
)
def test_a_record_is_checked_beyond_the_checksum(saved, change, message):
    layer, path, content = saved
    header, data = split(content)
    metadata = header["__metadata__"]
    metadata["discosphere.layer."] = json.dumps(change(json.loads(metadata["discosphere.layer."])))
    metadata["discosphere.crc32"] = checksum(header, data)
    path.write_bytes(joined(header, data))
    with pytest.raises(ValueError, match=message):
        ds.load(layer, path)


def test_what_safetensors_cannot_hold_is_refused_before_writing(saved):
    layer, path, content = saved
    layer.register_buffer("modes", torch.ones(2, dtype=torch.complex128))
    with pytest.raises(ValueError, match='"modes" is .*complex128'):
        ds.save(layer, path)
    assert path.read_bytes() == content
