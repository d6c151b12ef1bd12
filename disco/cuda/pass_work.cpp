#include <discosphere/disco/cuda/pass_work.h>

#include <discosphere/disco/cuda/fused_kernels.h>

namespace discosphere::detail::gpu {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

// With those that pad the last chunk.
double chunked(int64_t functions) {
  const FunctionChunks chunks = FunctionChunks::of(functions);
  return real(chunks.size * chunks.count);
}

}  // namespace

PassWork::PassWork(const Gpu& gpu, const ConvPlan& plan, const Mixing& mixing, Element element, bool adjoint)
    : gpu_(gpu),
      plan_(plan),
      footprint_(plan.stencil().footprint(adjoint)),
      mixing_(mixing),
      element_(element),
      adjoint_(adjoint),
      bytes_(real(bytes_of(element))),
      passes_(adjoint ? 2 : 1),
      source_values_(
          real(footprint_.source().points() * mixing.groups * (adjoint ? mixing.targets : mixing.sources)) /
          real(rings())),
      target_values_(
          real(footprint_.target().nlon * mixing.groups * (adjoint ? mixing.sources : mixing.targets))) {}

bool PassWork::has_form(DirectForm form) const {
  if (form == DirectForm::Separate) return true;
  if (!gpu_.choices.fused_kernels || element_ == Element::Float64) return false;
  // Both count channels, and offsets within a ring, in 32 bits.
  const int64_t nlon = std::max(footprint_.source().nlon, footprint_.target().nlon);
  if (real(nlon * mixing_.groups) * real(std::max(mixing_.sources, mixing_.targets)) > 0x1p29) return false;
  if (form == DirectForm::Fused) return FusedTile::mixed_channels(gpu_, element_) > 0;
  return mixed_on(target_side()).shape.filtered_channels <= FoldedTile::kThreads && nlon < (1 << 19);
}

bool PassWork::can_fuse_modes(Side mixing_side) const {
  return gpu_.choices.fused_kernels && element_ != Element::Float64 &&
         modes_mixed_on(mixing_side).shape.can_fuse_modes();
}

PassWork::Mixed PassWork::mixed_on(Side side) const {
  const int64_t functions = plan_.stencil().basis_size;
  const double target = real(footprint_.target().nlon);
  const double source = real(footprint_.source().points()) / real(rings());
  return {side == Side::Output ? MixerShape{mixing_.groups, mixing_.targets, mixing_.sources, functions}
                               : MixerShape{mixing_.groups, mixing_.sources, mixing_.targets, functions},
          side == target_side() ? target : source, side == target_side() ? source : target};
}

PassWork::Mixed PassWork::modes_mixed_on(Side side) const {
  Mixed mixed = mixed_on(side);
  mixed.shape.functions = std::ssize(plan_.symmetry().components);
  return mixed;
}

double PassWork::pairs(int64_t ring) const {
  return real(footprint_.ring_taps(ring) * (footprint_.target().nlon / footprint_.phases()));
}

Work PassWork::mixing(const MixerShape& shape, double rows, double gathers, double products) const {
  const double columns = real(shape.groups * shape.filtered_channels * shape.functions);
  const double count = products * rows * columns * real(shape.mixed_channels);
  const double band_rows = real(shape.band_rows(gpu_, static_cast<int64_t>(columns * bytes_)));
  Work work{.launch = (gathers + products) * rows / band_rows};
  const bool cached = band_rows * columns * bytes_ <= real(gpu_.l2_bytes);
  (cached ? work.cached_byte : work.memory_byte) = (gathers + products) * rows * columns * bytes_;
  if (shape.is_narrow()) {
    work.narrow_product = count;
  } else if (bytes_ == 2) {
    work.library_half_product = count;
  } else if (element_ == Element::Float32 && gpu_.allow_tf32) {
    work.library_tf32_product = count;
  } else {
    work.library_float_product = count;
  }
  return work;
}

Work PassWork::direct(const PassKernels& kernels, int64_t ring) const {
  if (kernels.direct == DirectForm::Separate) return separate(kernels.scatters, ring);
  Work work = kernels.direct == DirectForm::Fused ? fused(ring) : folded(ring);
  work.memory_byte += passes_ * (source_values_ + target_values_) * bytes_;
  return work;
}

Work PassWork::separate(bool scatters, int64_t ring) const {
  const auto [shape, points, filtered_points] = mixed_on(scatters ? Side::Output : target_side());
  const double gathers = scatters ? 2 : 1;
  const int64_t pack = kPackBytes / bytes_of(element_);
  const int64_t channels = shape.groups * shape.filtered_channels;
  Work work = mixing(shape, points, gathers, passes_);
  work.stencil_product = gathers * pairs(ring) * real(round_up(channels, pack)) * chunked(shape.functions);
  work.memory_byte += (source_values_ + passes_ * target_values_) * bytes_;
  if (channels % pack != 0)
    work.memory_byte += 2 * filtered_points * real(channels) * bytes_;  // a padded copy
  if (!scatters) return work;
  (has_vector_atomics(gpu_) ? work.vector_atomic : work.scalar_atomic) =
      pairs(ring) * real(channels * FunctionChunks::of(shape.functions).count);
  work.memory_byte += 2 * target_values_ * sizeof(float);
  return work;
}

Work PassWork::fused(int64_t ring) const {
  const int64_t arcs = std::ssize(footprint_.arcs(ring));
  const double slices = real(slices_for(footprint_, footprint_.ring_taps(ring), arcs, FusedTile::kOptions));
  Work work;
  double& products = bytes_ == 2       ? work.fused_half_product
                     : gpu_.allow_tf32 ? work.fused_tf32_product
                                       : work.fused_float_product;
  const auto add = [&](const Mixed& mixed, int64_t block_channels) {
    const MixerShape& shape = mixed.shape;
    const double columns = real(shape.groups * round_up(shape.filtered_channels, FusedTile::kChannels)) *
                           chunked(shape.functions);
    // Unaligned channels take four loads for one.
    const double loads = shape.filtered_channels % 4 == 0 ? 1 : 1.75;
    work.fused_stencil_product +=
        loads * pairs(ring) * columns * real(ceil_div(shape.mixed_channels, block_channels));
    products += slices * mixed.points * columns * real(round_up(shape.mixed_channels, FusedTile::kChannels));
  };
  add(mixed_on(target_side()), FusedTile::mixed_channels(gpu_, element_));
  if (adjoint_) add(mixed_on(smaller_side(plan_.stencil().forward)), FusedTile::kMixedForGradient);
  return work;
}

Work PassWork::folded(int64_t ring) const {
  const int64_t walks =
      ceil_div(FunctionChunks::of(plan_.stencil().basis_size).row_size(), FoldedTile::kSlots);
  const double filters = passes_ * real(mixing_.groups * mixing_.sources * mixing_.targets * walks);
  return {.folded_product = filters * pairs(ring), .folded_sum = filters * real(footprint_.target().nlon)};
}

Work PassWork::transforms(const PassKernels& kernels, double values) const {
  Work work;
  (kernels.own_fft ? work.own_fft_value : work.library_fft_value) = values;
  // Each of cuFFT's chunks takes a transform and two transposes.
  if (!kernels.own_fft) work.launch = 3 * values * sizeof(float) / real(fft_chunk_bytes(gpu_));
  return work;
}

Work PassWork::mode_mixing(const PassKernels& kernels, Side side, double rows) const {
  const MixerShape shape = modes_mixed_on(side).shape;
  const bool gathers = side == target_side();
  if (!kernels.fuses_modes) return mixing(shape, rows, gathers ? 1 : passes_, passes_);
  const double products = rows * real(shape.groups * shape.mixed_channels) * chunked(shape.functions);
  const double spreads = gathers ? 0 : 1;
  return {.mode_mixing_product = (passes_ - spreads) * products,
          .mode_spreading_product = spreads * products};
}

Work PassWork::spectral(const PassKernels& kernels, Side mixing_side, int64_t ring) const {
  const auto [shape, points, filtered_points] = modes_mixed_on(mixing_side);
  const bool gathers = mixing_side == target_side();
  const double products = real(std::ssize(footprint_.arcs(ring)) * footprint_.circle()) *
                          real(round_up(shape.groups * shape.filtered_channels, kernels.fuses_modes ? 1 : 4));
  Work work = mode_mixing(kernels, mixing_side, points);
  work += transforms(kernels, source_values_ + passes_ * target_values_);
  if (kernels.fuses_modes) {
    work.mode_stencil_product = (gathers ? 1 : passes_) * products * chunked(shape.functions);
  } else {
    if (gathers || adjoint_) work.expand_product = products * chunked(shape.functions);
    if (!gathers) work.contract_product = products * real(shape.functions);
  }
  work.memory_byte += (source_values_ + passes_ * target_values_) * sizeof(float);
  // Each arc's filter spectrum is read once for every product with it.
  work.memory_byte += (gathers ? 1 : passes_) *
                      real(std::ssize(footprint_.arcs(ring)) * footprint_.circle()) *
                      real(FunctionChunks::of(shape.functions).row_size()) * sizeof(float) / 2;
  return work;
}

Work PassWork::change_of_path(const PassKernels& kernels, Side mixing_side, int64_t ring) const {
  const double share =
      real(std::ssize(footprint_.arcs(ring))) / 2 * real(rings()) / real(footprint_.source().nlat);
  Work work = transforms(kernels, share * source_values_);
  if (mixing_side != target_side())
    work += mode_mixing(kernels, mixing_side, share * mixed_on(mixing_side).points);
  return work;
}

Work PassWork::total(const PassKernels& kernels, Side mixing_side, const RingSplit& split) const {
  Work work;
  for (const int64_t ring : split.direct) {
    work += direct(kernels, ring);
    for (const int64_t next : {ring - 1, ring + 1}) {
      if (std::ranges::binary_search(split.spectral, next))
        work += change_of_path(kernels, mixing_side, std::max(ring, next));
    }
  }
  for (const int64_t ring : split.spectral) work += spectral(kernels, mixing_side, ring);

  // These lay out the weights, sum the gradient's parts, and look after bad values.
  if (!split.direct.empty())
    work.launch += (kernels.direct == DirectForm::Folded ? 1 : 2) + (adjoint_ ? 4 : 0);
  if (!split.spectral.empty())
    work.launch +=
        (kernels.own_fft ? 7 : 11) + (adjoint_ ? 8 : 0) + (element_ == Element::Float16 ? 7 * passes_ : 0);
  return work;
}

}  // namespace discosphere::detail::gpu
