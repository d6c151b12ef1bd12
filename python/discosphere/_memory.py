"""The bytes of a tensor, for code that takes no tensors: the bindings, files and checksums."""

import ctypes

import torch


def memory_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The address and the size of a contiguous CPU tensor, which must outlive their use."""
    return tensor.data_ptr(), tensor.nbytes


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """The same as a buffer."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
