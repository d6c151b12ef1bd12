#include <discosphere/harmonics/cuda/tables.h>

#include <discosphere/support/integer.h>

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <map>

namespace discosphere::detail::gpu {

LegendreOnDevice upload_legendre(TableMemory& memory, const LegendreFunctions& legendre,
                                 at::ScalarType type) {
  // Each block is a launch, and the padding adds 1 / kBlocks to the triangle.
  constexpr int64_t kBlocks = 8;
  constexpr int64_t kFewestOrders = 8;
  const int64_t step = std::max(kFewestOrders, ceil_div(legendre.key.orders, kBlocks));
  const int64_t terms = legendre.functions() * std::ssize(legendre.pairs);
  LegendreOnDevice table{.blocks = {}, .padded_degrees = legendre.key.degrees + step};
  std::vector<DeviceOrder> order_rows;
  for (const Range orders : cut({0, legendre.key.orders}, step)) {
    const int64_t rows = ceil_div(legendre.key.degrees - orders.begin, 2);
    const at::Tensor values = at::zeros({2 * orders.size(), rows, terms}, type);
    for_ranges(table_executor(), orders.size(), [&](Range some) {
      for (int64_t i = some.begin; i < some.end; ++i) {
        auto* const first =
            static_cast<std::byte*>(values.mutable_data_ptr()) + 2 * i * rows * terms * values.itemsize();
        legendre.evaluate(orders.begin + i, 0, {first, element_of(values), rows * terms, terms});
      }
    });
    table.blocks.push_back({orders, table.rows, memory.keep(values)});
    for (int64_t i = 0; i < orders.size(); ++i, table.rows += 2 * rows)
      order_rows.push_back({table.rows, rows});
  }
  table.order_rows = memory.upload(order_rows);
  return table;
}

RingsOnDevice upload_rings(TableMemory& memory, const HarmonicPlan& plan, const LegendreOnDevice& legendre,
                           at::ScalarType type) {
  const RingLayout& layout = plan.layout();
  std::vector<DeviceRing> rings(layout.rings.size());
  std::vector<int32_t> pair_rings;
  for (const auto [ring, image] : plan.legendre().pairs) {
    rings[ring].pair = static_cast<int32_t>(pair_rings.size());
    rings[ring].image = static_cast<int32_t>(image);
    pair_rings.push_back(static_cast<int32_t>(ring));
    if (image < 0) continue;
    rings[image].pair = rings[ring].pair;
    rings[image].image = pair_rings.back();
    rings[image].is_image = true;
  }

  std::map<int64_t, std::vector<size_t>> by_length;
  std::vector<double> mode_factors;
  for (size_t i = 0; i < rings.size(); ++i) {
    by_length[layout.rings[i].count].push_back(i);
    for (const std::complex<double> factor : plan.mode_factors(layout.rings[i], plan.orders()))
      mode_factors.insert(mode_factors.end(), {factor.real(), factor.imag()});
  }
  std::vector<RingGroup> groups;
  int64_t points = 0;
  int64_t modes = 0;
  for (const auto& [length, members] : by_length) {
    groups.push_back({length, std::ssize(members)});
    for (const size_t i : members) {
      rings[i].length = static_cast<int32_t>(length);
      rings[i].start = layout.rings[i].start;
      rings[i].points_before = std::exchange(points, points + length);
      rings[i].modes_before = std::exchange(modes, modes + length / 2 + 1);
    }
  }

  std::vector<double> degree_factors(plan.degrees());
  for (int64_t degree = 0; degree < plan.degrees(); ++degree)
    degree_factors[degree] = plan.degree_factor(degree);
  const auto as_sums = [&](const std::vector<double>& numbers) {
    return memory.keep(at::tensor(numbers, at::kDouble).to(type)).const_data_ptr();
  };
  return {{.components = static_cast<int>(plan.spec.components()),
           .degrees = plan.degrees(),
           .orders = plan.orders(),
           .padded_degrees = legendre.padded_degrees,
           .points = points,
           .longest_ring = groups.back().length,
           .ring_count = std::ssize(rings),
           .pair_count = std::ssize(pair_rings),
           .rings = memory.upload(rings),
           .pair_rings = memory.upload(pair_rings),
           .point_order = memory.upload(layout.order),
           .order_rows = legendre.order_rows,
           .mode_factors = as_sums(mode_factors),
           .degree_factors = as_sums(degree_factors)},
          groups,
          modes};
}

}  // namespace discosphere::detail::gpu
