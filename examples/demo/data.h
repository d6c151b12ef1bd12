// The demo's command line and fields.
#pragma once

#include <discosphere/basis/grid.h>

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

struct Arguments {
  std::string input;
  std::string grid = "equiangular";
  std::string output = "demo.png";
  c10::Device device = c10::kCPU;
  bool south_first = false;
  std::optional<int64_t> steps;
};

// Nothing, if help was asked for and printed.
std::optional<Arguments> parse_arguments(int argc, char** argv);

// Fields of shape (count, 1, lat, lon), north first and on the chosen device. They are standardised: a number
// x stands for the value `mean + unit * x`.
struct Fields {
  discosphere::Grid grid;
  at::Tensor training;
  at::Tensor held_out;
  double mean;
  double unit;
};

Fields load_fields(const Arguments& arguments);
