// Counts the LibTorch calls that would launch a kernel on a card: products, FFTs, copies, fills and the like.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace support {

struct LibraryCalls {
  int64_t calls = 0;
  int64_t operand_bytes = 0;  // of each distinct argument and result
};

// By operator, of the calls that `work` makes on this thread. Those that they make in turn are part of them.
std::map<std::string, LibraryCalls> library_calls_of(const std::function<void()>& work);

}  // namespace support
