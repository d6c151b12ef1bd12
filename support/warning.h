// Warnings from code that does not depend on LibTorch.
#pragma once

#include <string>

namespace discosphere::detail {

// Does nothing for an empty message. Goes to LibTorch's handler where the modules are linked, else to stderr.
void warn(const std::string& message);

void set_warning_handler(void (*handler)(const std::string& message));

}  // namespace discosphere::detail
