// Checks that tests with and without LibTorch share.
#pragma once

#include <discosphere/simd/instruction_set.h>

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace support {

// ‖actual − expected‖ ≤ tolerance · ‖expected‖. Fails on NaN. Entries that a fill value has made huge are
// compared apart, since they would hide any error in the others.
inline testing::AssertionResult near(std::span<const double> actual, std::span<const double> expected,
                                     double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " numbers, expected " << expected.size();
  }
  for (const bool huge : {false, true}) {
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      if ((std::abs(expected[i]) > 1e10) != huge) continue;
      error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      norm += expected[i] * expected[i];
    }
    if (std::isfinite(norm) && std::sqrt(error) <= tolerance * std::sqrt(norm)) continue;
    return testing::AssertionFailure()
           << "relative error " << std::sqrt(error / norm) << " exceeds " << tolerance;
  }
  return testing::AssertionSuccess();
}

// The action throws, and the message holds every fragment.
inline testing::AssertionResult refuses(const std::function<void()>& action,
                                        const std::vector<std::string>& fragments) {
  try {
    action();
  } catch (const std::exception& error) {
    std::string message = error.what();
    message.resize(std::min(message.size(), message.find("Exception raised from")));
    for (const std::string& fragment : fragments) {
      if (message.find(fragment) == std::string::npos) {
        return testing::AssertionFailure() << "no \"" << fragment << "\" in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

// The programs in tests/cuda replace the CPU kernels.
inline bool cpu_kernels_in_use = true;

inline void on_every_instruction_set(const std::function<void()>& check) {
  if (!cpu_kernels_in_use) return check();
  auto sets = discosphere::detail::instruction_sets();
#ifdef DISCOSPHERE_POISON_SCRATCH
  if (sets.size() > 1) sets.pop_back();  // under sanitizers, the scalar fallback alone would take minutes
#endif
  for (const auto& set : sets) {
    SCOPED_TRACE(set.name);
    discosphere::detail::force_instruction_set(set.id);
    check();
  }
  discosphere::detail::force_instruction_set(0);
}

}  // namespace support

#define EXPECT_REFUSED(statement, ...) \
  EXPECT_TRUE(support::refuses([&] { (void)(statement); }, {__VA_ARGS__}))
