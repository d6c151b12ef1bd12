// Convolution with a flat grid. A tile's points are gathered one by one, and mixed while they are in cache:
// wide groups by the tiled kernel's matrix products, and many narrow ones with the groups in the vector
// lanes.
#include <discosphere/disco/cpu/kernels.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/disco/cpu/flat.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/disco/cpu/point_gather-inl.h>
#include <discosphere/disco/cpu/tile_weights-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// Some target points of one sample.
struct PointTile {
  const Neighborhood& neighbors;
  int64_t sample;
  Range steps;

  template <class Byte>
  Byte* at(const BasicField<Byte>& field, int64_t row, int64_t channel = 0) const {
    return field.at(sample, 0, neighbors.visited(steps.begin + row), channel);
  }
};

// Rows hold the groups one after the other, each padded to whole vectors.
template <class T>
class WideMixer {
 public:
  static constexpr int64_t kPoints = kTilePoints;

  explicit WideMixer(const Pass& pass)
      : pass_(pass),
        group_width_(round_up(pass.mixing.sources, kLanes<T>)),
        block_channels_(choose_block_channels<T>(pass)),
        stride_(gathered_stride<T>(block_channels_, pass.basis_size)),
        input_panels_(kPoints, pass.mixing.targets),
        matrices_(pass, block_channels_),
        weights_(pass.target ? gradient_size() : 0) {}

  int64_t source_width() const { return pass_.mixing.groups * group_width_; }
  bool reads_in_place() const { return group_width_ == pass_.mixing.sources; }
  int64_t gradient_size() const { return matrices_.size(pass_.basis_size); }

  void stage_source(Range points, T* rows) const {
    for (int64_t group = 0; group < pass_.mixing.groups; ++group) {
      read_points<T>(pass_.source, pass_.source.at(0, 0, points.begin, group * pass_.mixing.sources),
                     points.size(), pass_.mixing.sources, {rows + group * group_width_, source_width()});
    }
  }

  void pack_weights(const Executor& executor) const { matrices_.pack(weights_.data(), executor); }
  void add_gradients(const T* sums, int64_t parts, const Executor& executor) const {
    matrices_.unpack(sums, parts, executor);
  }

  struct Workspace {
    Scratch<T> gathered;
    Scratch<T> mixed;
    Scratch<T> layer_input;
  };

  Workspace workspace() const {
    return {Scratch<T>(kPoints * stride_), Scratch<T>(input_panels_.size()),
            Scratch<T>(input_panels_.size())};
  }

  void mix(const PointTile& tile, const PointGather<T>& gather, const Workspace& space, T* gradient) const {
    const auto [groups, sources, targets] = pass_.mixing;
    const int64_t points = tile.steps.size();
    const int64_t padded = input_panels_.padded_columns();
    T* const gathered = space.gathered.data();
    for (int64_t group = 0; group < groups; ++group) {
      if (gradient) read_layer_input(tile, gather, group, space.layer_input.data());
      for (int64_t s = 0; s < sources; s += block_channels_) {
        const Range block = matrices_.block_at(s);
        const int64_t columns = block.size() * pass_.basis_size;
        const int64_t matrix = matrices_.offset(group, block, pass_.basis_size);
        gather.gather({group * group_width_ + block.begin, group * group_width_ + block.end}, gathered,
                      stride_);
        if (pass_.target) {
          multiply<T>({gathered, stride_, 1}, points, columns, &weights_[matrix], Panels<T>(columns, targets),
                      product_in(space.mixed.data(), padded, s > 0));
        }
        if (gradient) {
          multiply<T>({gathered, 1, stride_}, columns, points, space.layer_input.data(), input_panels_,
                      product_in(gradient + matrix, padded, true));
        }
      }
      const T* bias = pass_.bias ? static_cast<const T*>(pass_.bias) + group * targets : nullptr;
      for (int64_t row = 0; pass_.target && row < points; ++row) {
        write_points<T>(pass_.target, tile.at(pass_.target, row, group * targets), 1, targets,
                        {&space.mixed[row * padded], padded}, bias);
      }
    }
  }

 private:
  // A point that lies in no disk gathers zeros, which would not cancel a NaN there.
  void read_layer_input(const PointTile& tile, const PointGather<T>& gather, int64_t group, T* panels) const {
    const int64_t targets = pass_.mixing.targets;
    for (int64_t row = 0; row < tile.steps.size(); ++row) {
      if (gather.has_taps(row)) {
        read_panels(pass_.layer_input, tile.at(pass_.layer_input, row, group * targets), 1, targets,
                    input_panels_, panels, row);
      } else {
        input_panels_.clear_row(panels, row);
      }
    }
  }

  const Pass& pass_;
  int64_t group_width_;
  int64_t block_channels_;
  int64_t stride_;
  Panels<T> input_panels_;
  WeightMatrices<T> matrices_;
  Scratch<T> weights_;
};

// Rows are [channel of the group][group], with the groups padded to whole vectors. Weights and their gradient
// are [target of the group] × a gathered row.
template <class T>
class NarrowMixer {
 public:
  static constexpr int64_t kPoints = 16;

  explicit NarrowMixer(const Pass& pass)
      : pass_(pass),
        groups_(round_up(pass.mixing.groups, kLanes<T>)),
        stride_(gathered_stride<T>(source_width(), pass.basis_size)),
        weights_(pass.target ? gradient_size() : 0) {}

  int64_t source_width() const { return pass_.mixing.sources * groups_; }
  bool reads_in_place() const { return pass_.mixing.sources == 1 && groups_ == pass_.mixing.groups; }
  int64_t gradient_size() const { return pass_.mixing.targets * source_width() * pass_.basis_size; }

  void stage_source(Range points, T* rows) const {
    const Scratch<T> spare(source_width());
    for (int64_t point = points.begin; point < points.end; ++point, rows += source_width())
      read_by_group(pass_.source, pass_.source.at(0, 0, point), rows, spare.data());
  }

  void pack_weights(const Executor& /*executor*/) const {
    std::fill_n(weights_.data(), gradient_size(), T{0});
    for_each_weight(
        [&](int64_t ours, int64_t theirs) { weights_[ours] = static_cast<const T*>(pass_.weight)[theirs]; });
  }

  void add_gradients(const T* sums, int64_t parts, const Executor& /*executor*/) const {
    for (int64_t part = 0; part < parts; ++part, sums += gradient_size())
      for_each_weight(
          [&](int64_t ours, int64_t theirs) { static_cast<T*>(pass_.gradient)[theirs] += sums[ours]; });
  }

  struct Workspace {
    Scratch<T> gathered;
    Scratch<T> mixed;  // the layer's input, and then the result
    Scratch<T> spare;
  };

  Workspace workspace() const {
    return {Scratch<T>(kPoints * stride_), Scratch<T>(kPoints * target_width()), Scratch<T>(target_width())};
  }

  void mix(const PointTile& tile, const PointGather<T>& gather, const Workspace& space, T* gradient) const {
    const int64_t points = tile.steps.size();
    gather.gather({0, source_width()}, space.gathered.data(), stride_);
    if (gradient) {
      for (int64_t row = 0; row < points; ++row) {
        T* const to = &space.mixed[row * target_width()];
        if (gather.has_taps(row)) {
          read_by_group(pass_.layer_input, tile.at(pass_.layer_input, row), to, space.spare.data());
        } else {
          std::fill_n(to, target_width(), T{0});
        }
      }
      correlate(points, space, gradient);
    }
    if (!pass_.target) return;
    for (int64_t row = 0; row < points; ++row) {
      write_points<T>(pass_.target, tile.at(pass_.target, row), 1, pass_.target.channels,
                      {mix_point(row, space), 0}, static_cast<const T*>(pass_.bias));
    }
  }

 private:
  int64_t target_width() const { return pass_.mixing.targets * groups_; }

  // Of function 0, for the vector of groups from `group` on. The functions follow a vector apart.
  int64_t column(int64_t s, int64_t group) const { return (s * groups_ + group) * pass_.basis_size; }
  int64_t weight_row(int64_t t) const { return t * source_width() * pass_.basis_size; }

  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    const auto [groups, sources, targets] = pass_.mixing;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t lane = group % kLanes<T>;
      for (int64_t pair = 0; pair < targets * sources; ++pair) {
        const int64_t t = pair / sources;
        const int64_t s = pair % sources;
        for (int64_t k = 0; k < pass_.basis_size; ++k) {
          visit(weight_row(t) + column(s, group - lane) + k * kLanes<T> + lane,
                pass_.weight_offset(group, t, s) + k);
        }
      }
    }
  }

  void read_by_group(const ConstField& field, const std::byte* point, T* row, T* spare) const {
    const int64_t width = field.channels / pass_.mixing.groups;
    read_points<T>(field, point, 1, field.channels, {width == 1 ? row : spare, 0});
    for (int64_t c = 0; width > 1 && c < width; ++c) {
      for (int64_t group = 0; group < groups_; ++group)
        row[c * groups_ + group] = group < pass_.mixing.groups ? spare[group * width + c] : 0;
    }
  }

  // Returns the point's channels in the order of a field.
  const T* mix_point(int64_t row, const Workspace& space) const {
    const auto [groups, sources, targets] = pass_.mixing;
    const T* const gathered = &space.gathered[row * stride_];
    T* const mixed = space.mixed.data();
    for (int64_t t = 0; t < targets; ++t) {
      const T* const weights = &weights_[weight_row(t)];
      for (int64_t group = 0; group < groups_; group += kLanes<T>) {
        Vector<T> sum = hn::Zero(kTag<T>);
        for (int64_t s = 0; s < sources; ++s) {
          for (int64_t at = column(s, group); at < column(s, group + kLanes<T>); at += kLanes<T>)
            sum = hn::MulAdd(load(weights + at), load(gathered + at), sum);
        }
        store(sum, mixed + t * groups_ + group);
      }
    }
    if (targets == 1) return mixed;
    std::fill_n(&space.spare[groups * targets], target_width() - groups * targets, T{0});
    for (int64_t t = 0; t < targets; ++t) {
      for (int64_t group = 0; group < groups; ++group)
        space.spare[group * targets + t] = mixed[t * groups_ + group];
    }
    return space.spare.data();
  }

  void correlate(int64_t points, const Workspace& space, T* gradient) const {
    for (int64_t t = 0; t < pass_.mixing.targets; ++t, gradient += weight_row(1)) {
      for (int64_t s = 0; s < pass_.mixing.sources; ++s) {
        for (int64_t group = 0; group < groups_; group += kLanes<T>) {
          const T* const inputs = &space.mixed[t * groups_ + group];
          for (int64_t at = column(s, group); at < column(s, group + kLanes<T>); at += kLanes<T>) {
            Vector<T> sum = hn::Zero(kTag<T>);
            for (int64_t row = 0; row < points; ++row)
              sum = hn::MulAdd(load(inputs + row * target_width()), load(&space.gathered[row * stride_ + at]),
                               sum);
            store(hn::Add(sum, load(gradient + at)), gradient + at);
          }
        }
      }
    }
  }

  const Pass& pass_;
  int64_t groups_;
  int64_t stride_;
  Scratch<T> weights_;
};

template <class T, class Mixer>
void run_with(const Pass& pass, const Executor& executor) {
  const Mixer mixer(pass);
  if (pass.target) mixer.pack_weights(executor);
  const FlatStencil& stencil = pass.plan->flat_stencil();
  const Neighborhood& neighbors = stencil.neighbors(pass.adjoint);
  const std::vector<T>& values = stencil.values<T>(pass.adjoint);

  // A point is read once for each disk that holds it, so one that needs converting or padding gets that
  // first.
  const bool stages = bytes_of(pass.source.element) != sizeof(T) || !mixer.reads_in_place();
  SourceRows<T> source{reinterpret_cast<const T*>(pass.source.data),
                       stages ? mixer.source_width() : pass.source.channels,
                       pass.source.nlat * pass.source.nlon};
  const Scratch<T> staged(stages ? pass.source.batch * source.points * source.stride : 0);
  if (stages) {
    for_ranges(executor, pass.source.batch * source.points, [&](Range points) HWY_ATTR {
      mixer.stage_source(points, &staged[points.begin * source.stride]);
    });
    source.data = staged.data();
  }

  // A tile's first point stands for its cost, which is counted in taps.
  constexpr int64_t kCostOfStartingAPoint = 8;
  const std::vector<Range> tiles = cut({0, neighbors.targets()}, Mixer::kPoints);
  const auto parts = split_by_cost(
      pass.source.batch * std::ssize(tiles),
      pass.layer_input ? executor.parts_with_sums(mixer.gradient_size() * sizeof(T)) : executor.fine_parts(),
      [&](int64_t tile) {
        return neighbors.taps_of(neighbors.visited(tiles[tile % tiles.size()].begin)) + pass.mixing.targets +
               kCostOfStartingAPoint;
      });

  // Each part sums its own gradient, and the parts are added in order: no race decides a rounding.
  const Scratch<T> gradients(pass.layer_input ? std::ssize(parts) * mixer.gradient_size() : 0);
  executor.run(std::ssize(parts), [&](int64_t part) HWY_ATTR {
    T* const gradient = pass.layer_input ? &gradients[part * mixer.gradient_size()] : nullptr;
    if (gradient) std::fill_n(gradient, mixer.gradient_size(), T{0});
    PointGather<T> gather(stencil, pass.adjoint, values, source);
    const auto space = mixer.workspace();
    for (int64_t number = parts[part].begin; number < parts[part].end; ++number) {
      const PointTile tile{neighbors, number / std::ssize(tiles), tiles[number % tiles.size()]};
      gather.select(tile.sample, tile.steps);
      mixer.mix(tile, gather, space, gradient);
    }
  });
  if (pass.layer_input) mixer.add_gradients(gradients.data(), std::ssize(parts), executor);
}

// Chooses the mixer with fewer vector operations for one point and function. A narrow product loads both its
// factors.
template <class T>
void run_as(const Pass& pass, const Executor& executor) {
  constexpr int64_t kUsualTaps = 24;
  const auto [groups, sources, targets] = pass.mixing;
  const auto vectors = [](int64_t channels) { return ceil_div(channels, kLanes<T>); };
  const int64_t wide = groups * (vectors(sources) * kUsualTaps + sources * vectors(targets));
  const int64_t narrow = vectors(groups) * sources * (kUsualTaps + 3 * targets);
  (narrow < wide && groups > 1 ? run_with<T, NarrowMixer<T>> : run_with<T, WideMixer<T>>)(pass, executor);
}

}  // namespace

void run_flat(const Pass& pass, const Executor& executor) {
  (pass.source.element == Element::Float64 ? run_as<double> : run_as<float>)(pass, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_flat);

void convolve_flat(const Pass& pass, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_flat)(pass, executor);
}

}  // namespace discosphere::detail
#endif
