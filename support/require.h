// Argument checks for code that does not depend on LibTorch.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace discosphere::detail {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(concat(parts...));
}

// The message names the argument, its value and the remedy.
template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) refuse(message...);
}

}  // namespace discosphere::detail
