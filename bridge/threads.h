#pragma once

#include <discosphere/support/executor.h>

namespace discosphere::detail {

// Runs tasks on LibTorch's intra-op threads.
Executor torch_executor();

}  // namespace discosphere::detail
