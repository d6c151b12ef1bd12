// Reads NumPy's .npy files.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

// An array of floats of any width, byte order and memory order, as float64 in its logical shape.
at::Tensor read_npy(const std::string& path);
