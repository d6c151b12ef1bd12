// The recorded results of torch-harmonics releases, in tests/cases.
#pragma once

#include <string_view>

namespace support {

// Compares our output and gradients with each case whose class name starts so. Returns how many there were.
int check_recorded_cases(std::string_view layer, double tolerance);

}  // namespace support
