"""The format as docs/saved-models.md states it, and files that break it."""

import json
import resource
import struct
import zlib

import pytest
import torch
from support import conv

import discosphere as ds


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
    "format version is 2.*upgrade": joined({"__metadata__": {"discosphere.version": "2"}}),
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
        (lambda record: record | {"version": 2}, "version 2.*upgrade"),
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
