#include <discosphere/simd/instruction_set.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/simd/instruction_set.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/simd/simd-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

VectorShape own_vector_shape() { return {kLanes<float>, kRegisters}; }

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(own_vector_shape);

VectorShape vector_shape() { return HWY_DYNAMIC_DISPATCH(own_vector_shape)(); }

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    sets.push_back({target, hwy::TargetName(target)});
  return sets;
}

void force_instruction_set(int64_t id) { hwy::SetSupportedTargetsForTest(id); }

}  // namespace discosphere::detail
#endif
