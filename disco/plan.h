// A convolution's table, and all that kernels derive from it. Each part is made when it is first asked for,
// so a plan that only answers for shapes costs nothing.
#pragma once

#include <discosphere/basis/flat_stencil.h>
#include <discosphere/basis/plan.h>
#include <discosphere/disco/ring_rank.h>
#include <discosphere/disco/schedule.h>
#include <discosphere/disco/spec.h>
#include <discosphere/disco/symmetry.h>

namespace discosphere::detail {

struct SpectraStore;
namespace gpu {
struct ConvTables;
}

class ConvPlan : public Plan {
 public:
  explicit ConvPlan(const ConvSpec& of_spec) : Plan(of_spec.to_json()), spec(of_spec) {}

  // Builds no table, unless the basis is custom: then the spec depends on its values.
  static std::shared_ptr<const ConvPlan> of(const StencilOptions& options);
  // With the whole table's values, where the spec cannot rebuild them.
  static std::shared_ptr<const ConvPlan> of(std::string_view json, std::span<const double> stored = {});
  // The table with these values on the options' footprint, where torch-harmonics computed them.
  static std::shared_ptr<const ConvPlan> taken_over(const StencilOptions& options,
                                                    std::span<const double> values);

  // Builds what a float32 layer's forward pass needs, and refuses what is too large or impossible.
  void prepare(const Mixing& mixing, Algorithm algorithm) const;

  // If a grid is flat. The first call for a stored table has to bring its values.
  const std::shared_ptr<const FlatFilter>& flat_filter(std::span<const double> stored = {}) const;
  const FlatStencil& flat_stencil() const;

  // The rest are for regular grids. Here too, the first call for a stored table brings its values.
  const Stencil& stencil(std::span<const double> stored = {}) const;
  // The same, except that a table built for this is not kept. A split layer has no room for the whole.
  std::shared_ptr<const Stencil> borrow_stencil() const;

  const Symmetry& symmetry() const;
  // Of the table's values. Each piecewise linear function covers only a part of the disk.
  double nonzero_share() const;
  const std::vector<ReducedRing>& reduced_rings(bool adjoint, bool keep_signs) const;
  // `mixing` is the forward pass's.
  const Schedule& schedule(const Mixing& mixing, Algorithm algorithm, bool mixes_in_bfloat16 = false) const;

  int64_t pair_count() const override;
  std::optional<Fingerprint> fingerprint() const override;
  std::span<const double> stored_values() const override;
  std::shared_ptr<const Plan> with_saved_table(std::string_view json,
                                               std::span<const double> values) const override;

  struct SpectraKey {
    int64_t instruction_set;
    size_t number_bytes;
    bool adjoint;

    auto operator<=>(const SpectraKey& other) const = default;
  };

  const ConvSpec spec;
  // The back ends fill these.
  Memo<SpectraKey, SpectraStore> cpu_spectra;
  Lazy<gpu::ConvTables> gpu_tables;

 private:
  Stencil make_stencil(std::span<const double> stored) const;
  Stencil counted(Stencil stencil) const;

  Lazy<std::shared_ptr<const FlatFilter>> flat_filter_;
  Lazy<FlatStencil> flat_stencil_;
  Lazy<Stencil> stencil_;
  Lazy<std::vector<double>> pooled_magnitudes_;  // [k], for the windows of this table
  Lazy<Symmetry> symmetry_;
  Lazy<double> nonzero_share_;
  Memo<std::pair<bool, bool>, std::vector<ReducedRing>> reduced_rings_;
  Memo<std::tuple<Mixing, Algorithm, bool>, Schedule> schedules_;
  Lazy<Fingerprint> fingerprint_;
  // The id of the user's function that last gave these values.
  mutable std::atomic<uint64_t> sampled_from_{0};
};

// Flat grids have no rings to transform.
void check_algorithm(const ConvSpec& spec, Algorithm algorithm);

// All that the GPU's passes over regular grids need beside the tensors.
struct ConvLayer {
  const ConvPlan& plan;
  int64_t groups;
  const Schedule& schedule;
  const Stencil& stencil = plan.stencil();
};

}  // namespace discosphere::detail
