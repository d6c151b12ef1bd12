#pragma once

namespace discosphere {

// Frees the tables that no layer holds, on every device, and the memory that waits for layers' next results.
// Functions and exported programs rebuild their tables on the next call.
void clear_cache();

}  // namespace discosphere
