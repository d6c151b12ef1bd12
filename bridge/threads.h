#pragma once

#include <discosphere/support/executor.h>

namespace discosphere::detail {

// Runs tasks on LibTorch's intra-op threads.
Executor torch_executor();
// The same, but tasks read and write subnormal numbers as 0. Many processors take a hundred cycles for each
// product with one.
Executor flushing_executor();

}  // namespace discosphere::detail
