// A libFuzzer target for the checkpoint reader; `make fuzz` runs it. A clear refusal is the only failure
// allowed. The bytes are tried as a file and, since they would seldom pass a checksum, as a layer's record.
#include <discosphere/checkpoint/model_file.h>
#include <discosphere/disco/description.h>

#include <sstream>

namespace {

using namespace discosphere;
using namespace discosphere::detail;

LayerDescriptions small_model() {
  const Grid grid = Grid::equiangular(4, 6);
  const auto plan =
      ConvPlan::of(resolve_stencil_options(grid, grid, FilterBasis::morlet(1, 2), 1.1, Normalization::Mean,
                                           ZeroSupport::Legacy, kDefaultConvention, /*transposed=*/false));
  return {{"", describe_conv(plan, 1, 1, 1, /*bias=*/false, {})}};
}

template <class Work>
void allow_refusal(const Work& work) try {
  work();
} catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const LayerDescriptions kLayers = small_model();
  const Shapes shapes{{"weight", {1, 1, 2}}};
  const std::string bytes(data, size);
  allow_refusal([&] {
    const ModelFile file(std::make_unique<std::istringstream>(bytes));
    for (const auto& entry : file.contents().shapes) {
      std::string values(file.entry(entry.first).bytes, ' ');
      file.read(entry.first, values.data());
    }
    prepare_load(file.contents(), shapes, kLayers, kDefaultConvention);
  });
  allow_refusal([&] {
    prepare_load(
        {shapes, {{"", bytes}}, {{"", static_cast<const ConvPlan&>(*kLayers.at("").plan).stencil().values}}},
        shapes, kLayers, std::nullopt);
  });
  return 0;
}
