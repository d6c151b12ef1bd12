// The separate direct form of direct.cpp, on bands of consecutive points.
#include <discosphere/disco/cuda/flat.h>

#include <discosphere/bridge/cuda/padding.h>
#include <discosphere/disco/cuda/mixer.h>
#include <discosphere/disco/cuda/tables.h>
#include <discosphere/support/integer.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace discosphere::detail::gpu {
namespace {

// Mixes on the output grid, or if `adjoint` on the input grid.
class PointBands {
 public:
  // `parameters` are the weight or its gradient.
  PointBands(const Call& call, const FlatConv& conv, bool adjoint, const at::Tensor& parameters)
      : call_(call),
        groups_(conv.groups),
        adjoint_(adjoint),
        stencil_(uploaded(conv.plan, sum_type(parameters.scalar_type()))),
        mixer_(call.gpu(), shape_of(as_mixed(parameters)), as_mixed(conv.weight), parameters.options()) {}

  Mixer& mixer() { return mixer_; }
  void write_gradient(const at::Tensor& grad_weight) const { as_mixed(grad_weight).copy_(mixer_.gradient()); }

  at::Tensor padded_points(const at::Tensor& field) const {
    return padded(points_of(field), mixer_.columns().filtered(), field.scalar_type());
  }

  void expand(const PointBand& band, const at::Tensor& points, const at::Tensor& matrix) const {
    expand_points(call_.gpu(), band, element_of(points), points.const_data_ptr(), matrix.mutable_data_ptr());
  }

  // Calls visit(the band, its matrix).
  template <class Visit>
  void run(int64_t batch, const Visit& visit) const {
    const int64_t rows = batch * stencil_.targets;
    const int64_t step = even_step(rows, mixer_.band_rows());
    const at::Tensor matrix = mixer_.empty_matrix(step);
    for (const Range band : cut({0, rows}, step))
      visit(PointBand{stencil_, mixer_.columns(), band}, matrix.narrow(0, 0, band.size()));
  }

  static at::Tensor rows_of(const at::Tensor& field, const PointBand& band) {
    return points_of(field).slice(0, band.rows.begin, band.rows.end);
  }

 private:
  static MixerShape shape_of(const at::Tensor& weight) {
    return {weight.size(0), weight.size(1), weight.size(2), weight.size(3)};
  }

  at::Tensor as_mixed(const at::Tensor& weight) const {
    return mixer_view(weight, groups_, side_of_target(adjoint_));
  }

  const PointStencil& uploaded(const ConvPlan& plan, at::ScalarType type) const {
    return call_.table(plan, &ConvTables::point_stencils, {adjoint_, type}, [&](TableMemory& memory) {
      const FlatStencil& stencil = plan.flat_stencil();
      return PointStencil{
          upload_neighbors(memory, stencil.neighbors(adjoint_)), memory.upload(stencil.mirrors().images),
          type == at::kDouble ? static_cast<const void*>(memory.upload(stencil.compute<double>(adjoint_)))
                              : memory.upload(stencil.compute<float>(adjoint_)),
          stencil.neighbors(!adjoint_).targets(), stencil.neighbors(adjoint_).targets()};
    });
  }

  const Call& call_;
  int64_t groups_;
  bool adjoint_;
  const PointStencil& stencil_;
  Mixer mixer_;
};

// A point that lies in no disk gathers zeros, which would not cancel a NaN there.
at::Tensor input_within_disks(const Call& call, const FlatConv& conv) {
  const at::Tensor& unreached = call.table(conv.plan, &ConvTables::unreached, {}, [&](TableMemory& memory) {
    const Neighborhood& readers = conv.plan.flat_stencil().neighbors(/*adjoint=*/true);
    const at::Tensor flags = at::empty({conv.input.size(2), conv.input.size(3)}, at::kBool);
    bool* const data = flags.mutable_data_ptr<bool>();
    for (int64_t point = 0; point < readers.targets(); ++point) data[point] = readers.taps_of(point) == 0;
    return flags.any().item<bool>() ? memory.keep(flags) : at::Tensor();
  });
  return unreached.defined() ? conv.input.clone().masked_fill_(unreached, 0) : conv.input;
}

// Repeats bitwise.
void gather_gradients(const Call& call, const FlatConv& conv, const at::Tensor& grad_output,
                      const at::Tensor& grad_input, const at::Tensor& grad_weight) {
  PointBands bands(call, conv, /*adjoint=*/true, conv.weight);
  const at::Tensor grads = bands.padded_points(grad_output);
  const at::Tensor input = conv.input.defined() ? input_within_disks(call, conv) : at::Tensor();
  bands.run(grad_output.size(0), [&](const PointBand& band, const at::Tensor& matrix) {
    bands.expand(band, grads, matrix);
    bands.mixer().mix(matrix, {}, PointBands::rows_of(grad_input, band));
    if (input.defined()) bands.mixer().correlate(matrix, PointBands::rows_of(input, band));
  });
  if (input.defined()) bands.write_gradient(grad_weight);
}

// Works on the output grid. Only the input's gradient takes atomics.
void scatter_gradients(const Call& call, const FlatConv& conv, const at::Tensor& grad_output,
                       const at::Tensor& grad_input, const at::Tensor& grad_weight) {
  PointBands bands(call, conv, /*adjoint=*/false, conv.weight.defined() ? conv.weight : grad_weight);
  const PaddedChannels layout = bands.mixer().columns().filtered();
  const at::Tensor input = conv.input.defined() ? bands.padded_points(conv.input) : at::Tensor();
  const at::Tensor sums = conv.weight.defined()
                              ? at::zeros({points_of(grad_input).size(0), layout.padded_size()},
                                          grad_input.options().dtype(sum_type(grad_input.scalar_type())))
                              : at::Tensor();
  bands.run(grad_output.size(0), [&](const PointBand& band, const at::Tensor& matrix) {
    const at::Tensor mixed = bands.mixer().as_factor(PointBands::rows_of(grad_output, band));
    if (input.defined()) {
      bands.expand(band, input, matrix);
      bands.mixer().correlate(matrix, mixed);
    }
    if (sums.defined()) {
      bands.mixer().spread(mixed, matrix);
      scatter_points(call.gpu(), band, element_of(matrix), matrix.const_data_ptr(), sums.mutable_data_ptr());
    }
  });
  if (input.defined()) bands.write_gradient(grad_weight);
  if (sums.defined()) unpadded(points_of(grad_input), layout).copy_(unpadded(sums, layout));
}

}  // namespace

void convolve_flat(const Call& call, const FlatConv& conv, const at::Tensor& bias, const at::Tensor& output) {
  PointBands bands(call, conv, /*adjoint=*/false, conv.weight);
  const at::Tensor input = bands.padded_points(conv.input);
  const at::Tensor offsets = bias.defined() ? bias.contiguous() : bias;
  bands.run(output.size(0), [&](const PointBand& band, const at::Tensor& matrix) {
    bands.expand(band, input, matrix);
    bands.mixer().mix(matrix, offsets, PointBands::rows_of(output, band));
  });
}

void flat_gradients(const Call& call, const FlatConv& conv, const at::Tensor& grad_output,
                    const at::Tensor& grad_input, const at::Tensor& grad_weight) {
  const bool scatters =
      !conv.weight.defined() || scatters_on_flat_grids(call.gpu(), conv.plan.spec.in(), conv.plan.spec.out());
  (scatters ? scatter_gradients : gather_gradients)(call, conv, grad_output, grad_input, grad_weight);
}

}  // namespace discosphere::detail::gpu
