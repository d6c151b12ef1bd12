// A libFuzzer target for the checkpoint reader; `make fuzz` runs it. A clear refusal is the only failure
// allowed. The bytes are tried as a file and, since they would seldom pass a checksum, as a layer's record
// and the spec in it.
#include <discosphere/attention/plan.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/checkpoint/load_checks.h>
#include <discosphere/disco/description.h>
#include <discosphere/fields/fill_plan.h>
#include <discosphere/fields/wind_plan.h>
#include <discosphere/harmonics/plan.h>
#include <discosphere/harmonics/quadrature_plan.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>

#include <fstream>
#include <ranges>
#include <sstream>

namespace {

using namespace discosphere;
using namespace discosphere::detail;

struct Layer {
  LayerDescriptions model;  // holds just this layer
  std::string record;
  std::vector<double> table;  // for a record that says that its table is stored
};

Layer layer_of(const LayerDescription& description, std::vector<double> table = {}) {
  return {{{"", description}}, record_of(description), std::move(table)};
}

// A convolution on each kind of grid, and each other kind of layer.
std::vector<Layer> make_layers() {
  const Grid regular = Grid::equiangular(4, 6);
  const Grid nested = Grid::healpix(2, HealpixOrder::Nested);
  const Grid octahedral = Grid::octahedral(1);
  const Grid reduced = Grid::reduced_gaussian({3, 5, 5, 3});
  const Grid points = Grid::from_points({0.3, 1.2, 2.0, 2.9}, {0.1, 2.0, 4.0, 5.5}, {3, 3, 3, 3});
  const std::vector<double> circle{0, 90, 180, 270};
  std::vector<Layer> layers;
  for (const Grid& grid :
       {regular, Grid::from_rings({0.5, 1.5, 2.5}, {0.5, 1, 0.5}, 4), Grid::from_latlon({-90, 0, 90}, circle),
        Grid::from_latlon({30, 10, -10}, circle), Grid::from_latlon({60, 30, 0}, {-40, 0, 40}), nested,
        Grid::healpix(1), Grid::healpix(1, HealpixOrder::Xy), octahedral, reduced, points}) {
    const auto plan =
        ConvPlan::of(resolve_stencil_options(grid, grid, FilterBasis::morlet(1, 2), 1.1, Normalization::Mean,
                                             ZeroSupport::Legacy, kDefaultConvention, /*transposed=*/false));
    layers.push_back(layer_of(describe_conv(plan, 1, 1, 1, /*bias=*/false, {}),
                              plan->spec.is_flat() ? std::vector<double>() : plan->stencil().values));
  }
  layers.push_back(layer_of({attention_plan({reduced, points, 1.1, kDefaultConvention})}));
  layers.push_back(
      layer_of({plan_of_spec<InterpolationPlan>({octahedral, nested, ResampleMode::Conservative})}));
  layers.push_back(layer_of({plan_of_spec<FillPlan>({nested, 1.1})}));
  layers.push_back(layer_of({pool_plan(PoolSpec::of(2, {2}, {}, {0}, nested))}));
  layers.push_back(layer_of({pool_plan(PoolSpec::of(3, {2}, {1}, {1}, regular))}));
  layers.push_back(layer_of({plan_of_spec<HarmonicPlan>({reduced,
                                                         {3, 2},
                                                         HarmonicNorm::Ortho,
                                                         /*csphase=*/true,
                                                         /*inverse=*/false,
                                                         /*vector=*/true,
                                                         kDefaultConvention})}));
  layers.push_back(layer_of({plan_of_spec<QuadraturePlan>({octahedral, /*normalize=*/true})}));
  layers.push_back(layer_of({plan_of_spec<WindPlan>({reduced})}));
  return layers;
}

const std::vector<Layer>& all_layers() {
  static const std::vector<Layer> kLayers = make_layers();
  return kLayers;
}

// A record is most likely to be read to its end by the layer that it was mutated from.
const Layer& likeliest_source(const std::vector<Layer>& layers, std::string_view bytes) {
  return *std::ranges::max_element(layers, {}, [&](const Layer& layer) {
    const auto common_start = [](auto own, auto other) {
      return std::ranges::mismatch(own, other).in1 - own.begin();
    };
    const std::string_view record = layer.record;
    return common_start(record, bytes) +
           common_start(std::views::reverse(record), std::views::reverse(bytes));
  });
}

template <class Work>
void allow_refusal(const Work& work) try {
  work();
} catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
}

// Pickles and exported programs hold specs. One that is accepted must be written so that it reads back.
template <class... Spec>
void read_as_each_kind(const std::string& text) {
  const auto rewrites = [](auto from_json, const std::string& spec) {
    std::string written;
    allow_refusal([&] { written = from_json(spec).to_json(); });
    return written.empty() || from_json(written).to_json() == written;
  };
  if (!(rewrites(Spec::from_json, text) && ...)) std::abort();
}

}  // namespace

// The layers' own records join the seeds, in the folder that `make fuzz` makes.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  int count = 0;
  for (const Layer& layer : all_layers()) std::ofstream(concat("corpus/record-", count++)) << layer.record;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const Shapes shapes{{"weight", {1, 1, 2}}};
  const std::string bytes(data, size);
  allow_refusal([&] {
    const ModelFile file(std::make_unique<std::istringstream>(bytes));
    for (const auto& entry : file.contents().shapes) {
      std::string values(file.entry(entry.first).bytes, ' ');
      file.read(entry.first, values.data());
    }
    prepare_load(file.contents(), shapes, all_layers().front().model, kDefaultConvention);
  });
  const Layer& layer = likeliest_source(all_layers(), bytes);
  allow_refusal(
      [&] { prepare_load({shapes, {{"", bytes}}, {{"", layer.table}}}, shapes, layer.model, std::nullopt); });
  Json record;
  allow_refusal([&] {
    check_json_size(bytes);
    record = Json::parse(bytes, nullptr, /*allow_exceptions=*/false);
  });
  if (record.contains("spec")) {
    read_as_each_kind<ConvSpec, AttentionSpec, InterpolationSpec, PoolSpec, FillSpec, HarmonicSpec, WindSpec,
                      QuadratureSpec>(record["spec"].dump());
  }
  return 0;
}
