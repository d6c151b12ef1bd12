#include <discosphere/basis/stencil_cache.h>

#include <discosphere/basis/basis_functions.h>
#include <discosphere/support/cache.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <bit>

namespace discosphere::detail {
namespace {

Cache<Stencil>& stencils() {
  static Cache<Stencil> cache;
  return cache;
}

// Names a table of stored values by its content: FNV-1a over 64-bit words, with a fold so that high
// bits, such as signs, reach the low ones.
std::string digest(std::span<const double> values) {
  uint64_t hash = 0xcbf29ce484222325;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    check_interrupt(i);
    hash = (hash ^ std::bit_cast<uint64_t>(values[i])) * 0x100000001b3;
    hash ^= hash >> 32;
  }
  return concat(std::hex, hash);
}

struct Pooled {
  std::vector<double> magnitudes;

  size_t bytes() const { return magnitudes.size() * sizeof(double); }
};

Stencil window_of(const std::string& whole, RingWindow window, std::span<const double> stored,
                  const Executor& executor) {
  if (stencil_shape(whole).source != TableSource::Options)
    return cut_stencil(*shared_stencil(whole, stored, executor), window);
  const StencilOptions options = stencil_options_in(whole);
  static Cache<Pooled> cache;
  const auto pooled = cache.get(
      whole, [&] { return std::make_shared<const Pooled>(Pooled{pooled_magnitudes(options, executor)}); });
  return build_window(options, window, pooled->magnitudes, executor);
}

Stencil stencil_from(std::string_view spec, std::span<const double> stored, const Executor& executor) {
  if (const auto part = window_in(spec)) return window_of(part->first, part->second, stored, executor);
  const StencilShape shape = stencil_shape(spec);
  if (shape.source == TableSource::Options) return build_stencil(stencil_options_in(spec), executor);
  Stencil stencil = empty_stencil(footprint_in(spec), shape.basis_size);
  const int64_t expected = stencil.forward.taps() * stencil.basis_size;
  require(std::ssize(stored) == expected && identity_in(spec) == digest(stored), "table has ", stored.size(),
          " values and is not the one, of ", expected,
          " values, that the spec names; pass the layer's own table, in float64");
  stencil.values.assign(stored.begin(), stored.end());
  return stencil;
}

std::shared_ptr<const Stencil> share(Stencil stencil, std::string_view spec) {
  stencil.spec = spec;
  return std::make_shared<const Stencil>(std::move(stencil));
}

}  // namespace

std::shared_ptr<const Stencil> shared_stencil(const StencilOptions& options, const Executor& executor) {
  const uint64_t user_id = definition_of(options.basis).user_id;
  if (user_id == 0) return shared_stencil(stencil_spec(options, ""), {}, executor);

  // Found first by which function it is, which spares sampling it again, and then by its values, which
  // mean the same in another process.
  return stencils().get(stencil_spec(options, concat("function ", user_id)), [&] {
    Stencil stencil = build_stencil(options, executor);
    const std::string spec = stencil_spec(options, digest(stencil.values));
    return stencils().get(spec, [&] { return share(std::move(stencil), spec); });
  });
}

std::shared_ptr<const Stencil> shared_stencil(std::string_view spec, std::span<const double> stored_values,
                                              const Executor& executor) {
  return stencils().get(spec, [&] { return share(stencil_from(spec, stored_values, executor), spec); });
}

NamedStencil name_stencil(const StencilOptions& options, const Executor& executor) {
  if (definition_of(options.basis).user_id == 0) return {stencil_spec(options, ""), nullptr};
  const auto stencil = shared_stencil(options, executor);
  return {stencil->spec, stencil};
}

std::shared_ptr<const Stencil> taken_over_stencil(const StencilOptions& options,
                                                  std::span<const double> values) {
  return shared_stencil(stencil_spec(options, digest(values), /*taken_over=*/true), values, {});
}

}  // namespace discosphere::detail
