// The instruction sets that the kernels were compiled for and this processor has.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace discosphere::detail {

struct InstructionSet {
  int64_t id;
  std::string name;
};

// The best one, which the kernels use, comes first.
std::vector<InstructionSet> instruction_sets();

struct VectorShape {
  int64_t floats;
  int64_t registers;
};

// Of the set that the kernels use.
VectorShape vector_shape();

// Makes the kernels use the given set, or the best again for id 0. No kernel may be running. Tests cannot ask
// Highway themselves: the library may hold a private copy of it.
void force_instruction_set(int64_t id);

}  // namespace discosphere::detail
