#pragma once

#include <ATen/core/Tensor.h>

#include <string>

// Writes fields of shape (rows, columns, lat, lon), with values from -1 (blue) to 1 (red), as a PNG of
// panels.
void write_panels(const std::string& path, const at::Tensor& fields);
