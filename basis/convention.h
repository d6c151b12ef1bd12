// The choices that decide which numbers a layer's weights stand for. docs/mathematics.md defines them.
#pragma once

#include <cstdint>
#include <string_view>

namespace discosphere {

// The torch-harmonics release whose results a layer reproduces. Ordered by age.
enum class Convention : uint8_t {
  TorchHarmonics_0_7_4,
  TorchHarmonics_0_8_0,
  TorchHarmonics_0_9_0,
  TorchHarmonics_0_9_1,
  TorchHarmonics_0_9_2,
  TorchHarmonics_0_9_3,
};

// Saved models rely on this: it never changes.
inline constexpr Convention kDefaultConvention = Convention::TorchHarmonics_0_9_3;

// How each basis function is scaled; torch-harmonics calls it basis_norm_mode.
enum class Normalization : uint8_t { Nodal, Mean, Support, Modal, Geometric, None };

// Whether a normalisation's means count the places where a function is zero.
enum class ZeroSupport : uint8_t { Legacy, Include, Exclude };

// From names such as "torch-harmonics-0.9.3", "nodal" and "legacy".
Convention convention_named(std::string_view name);
Normalization normalization_named(std::string_view name);
ZeroSupport zero_support_named(std::string_view name);

std::string_view name_of(Convention convention);
std::string_view name_of(Normalization normalization);
std::string_view name_of(ZeroSupport zero_support);

}  // namespace discosphere
