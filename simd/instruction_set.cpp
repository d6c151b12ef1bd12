#include <discosphere/simd/instruction_set.h>

#include <hwy/targets.h>

namespace discosphere::detail {

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    sets.push_back({target, hwy::TargetName(target)});
  return sets;
}

void force_instruction_set(int64_t id) { hwy::SetSupportedTargetsForTest(id); }

}  // namespace discosphere::detail
