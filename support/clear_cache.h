#pragma once

namespace discosphere {

// Frees the tables that no layer holds, on every device. Functions and exported programs rebuild theirs on
// the next call.
void clear_cache();

}  // namespace discosphere
