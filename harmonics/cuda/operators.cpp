// LibTorch's FFTs are cuFFT and its products cuBLAS, on the current stream. The products follow PyTorch's
// setting for TF32. kernels.h names the arrays in between.
#include <discosphere/harmonics/torch/operators.h>

#include <discosphere/bridge/cuda/plan_table.h>
#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/harmonics/cuda/tables.h>
#include <discosphere/harmonics/quadrature_plan.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/fft_irfft.h>
#include <ATen/ops/fft_rfft.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

class GpuTransform {
 public:
  GpuTransform(const HarmonicPlan& plan, const at::Tensor& input)
      : call_(input),
        type_(real_sum_type(input)),
        element_(type_ == at::kDouble ? Element::Float64 : Element::Float32),
        options_(input.options().dtype(type_)),
        fields_(input.size(0) * input.size(1)),
        legendre_(call_.table(
            plan.legendre(), &LegendreTables::values, type_,
            [&](TableMemory& memory) { return upload_legendre(memory, plan.legendre(), type_); })),
        rings_(
            call_.table(plan, &HarmonicTables::rings, type_,
                        [&](TableMemory& memory) { return upload_rings(memory, plan, legendre_, type_); })),
        plan_(rings_.plan) {}

  // Each array is freed once the next one is made.
  void to_coefficients(ConstField field, Field coefficients) const {
    at::Tensor rings = at::empty({plan_.points * sequences()}, options_);
    field_to_rings(call_.gpu(), plan_, field, rings.mutable_data_ptr());
    at::Tensor spectra =
        by_length(std::move(rings), [](const at::Tensor& some, int64_t) { return at::fft_rfft(some); });
    at::Tensor terms = empty_terms();
    spectra_to_terms(call_.gpu(), plan_, element_, fields_, spectra.const_data_ptr(),
                     terms.mutable_data_ptr());
    spectra.reset();
    const at::Tensor degrees = empty_degrees();
    for (const OrderBlock& block : legendre_.blocks)
      multiply(block.values, terms_of(terms, block), degrees_of(degrees, block));
    degrees_to_coefficients(call_.gpu(), plan_, degrees.const_data_ptr(), coefficients);
  }

  void to_field(ConstField coefficients, Field field) const {
    at::Tensor degrees = empty_degrees();
    coefficients_to_degrees(call_.gpu(), plan_, coefficients, degrees.mutable_data_ptr());
    at::Tensor terms = empty_terms();
    for (const OrderBlock& block : legendre_.blocks)
      multiply(block.values.mT(), degrees_of(degrees, block), terms_of(terms, block));
    degrees.reset();
    at::Tensor spectra = at::empty({rings_.modes * sequences()}, options_.dtype(c10::toComplexType(type_)));
    terms_to_spectra(call_.gpu(), plan_, element_, fields_, terms.const_data_ptr(),
                     spectra.mutable_data_ptr());
    terms.reset();
    // "forward" leaves the inverse unscaled.
    const at::Tensor rings = by_length(std::move(spectra), [](const at::Tensor& some, int64_t length) {
      return at::fft_irfft(some, length, -1, "forward");
    });
    rings_to_field(call_.gpu(), plan_, rings.const_data_ptr(), field);
  }

 private:
  // How many FFTs each ring takes.
  int64_t sequences() const { return plan_.components * fields_; }

  at::Tensor empty_terms() const {
    return at::empty({2 * plan_.orders, plan_.components * plan_.pair_count, 2 * sequences()}, options_);
  }
  at::Tensor empty_degrees() const { return at::empty({legendre_.rows, 2 * sequences()}, options_); }

  static at::Tensor terms_of(const at::Tensor& terms, const OrderBlock& block) {
    return terms.narrow(0, 2 * block.orders.begin, 2 * block.orders.size());
  }
  static at::Tensor degrees_of(const at::Tensor& degrees, const OrderBlock& block) {
    const at::IntArrayRef batch_and_rows = block.values.sizes().slice(0, 2);
    return degrees.narrow(0, block.rows_before, batch_and_rows[0] * batch_and_rows[1])
        .unflatten(0, batch_and_rows);
  }

  // Calls fft(rows, length) on each group's rings or spectra, and joins the results.
  template <class Fft>
  at::Tensor by_length(at::Tensor&& given, const Fft& fft) const {
    const at::Tensor all = std::move(given);
    std::vector<at::Tensor> results;
    int64_t start = 0;
    for (const auto [length, count] : rings_.groups) {
      const int64_t row = all.is_complex() ? length / 2 + 1 : length;
      const int64_t size = count * sequences() * row;
      results.push_back(fft(all.narrow(0, start, size).view({-1, row}), length).contiguous().view(-1));
      start += size;
    }
    return results.size() == 1 ? results.front() : at::cat(results);
  }

  Call call_;
  at::ScalarType type_;
  Element element_;
  at::TensorOptions options_;
  int64_t fields_;
  const LegendreOnDevice& legendre_;
  const RingsOnDevice& rings_;
  const DeviceHarmonics& plan_;
};

at::Tensor harmonics_gpu(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous) {
  at::Tensor output = harmonics_meta(input, spec, adjoint, contiguous);
  if (output.numel() == 0) return output;
  const auto plan = plan_of_json<HarmonicPlan>(spec);
  const GpuTransform transform(*plan, input);
  const at::Tensor dense = in_either_layout(input);
  if (input.is_complex()) {
    transform.to_field(transform_source(dense), transform_target(output));
  } else {
    transform.to_coefficients(transform_source(dense), transform_target(output));
  }
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("harmonics", dispatch_key(), harmonics_gpu);
  library.impl("quadrature_weights", dispatch_key(), &plan_table_gpu<QuadraturePlan>);
}

}  // namespace discosphere::detail::gpu
