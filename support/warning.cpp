#include <discosphere/support/warning.h>

#include <atomic>
#include <iostream>

namespace discosphere::detail {
namespace {

void print_warning(const std::string& message) { std::cerr << "discosphere: warning: " + message + '\n'; }

std::atomic<void (*)(const std::string&)> warning_handler{print_warning};

}  // namespace

void warn(const std::string& message) {
  if (!message.empty()) warning_handler.load()(message);
}

void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler; }

}  // namespace discosphere::detail
