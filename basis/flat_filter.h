// The numbers Ψ of a convolution with a flat grid, for any pair of points. It keeps each disk's
// normalisation, and evaluates the basis when it is asked; a custom basis has all its values stored.
#pragma once

#include <discosphere/basis/disk_coordinates.h>
#include <discosphere/basis/fingerprint.h>
#include <discosphere/basis/function_mirrors.h>
#include <discosphere/basis/neighborhood.h>
#include <discosphere/basis/stencil.h>

namespace discosphere::detail {

class FlatFilter {
 public:
  // A custom basis is called, on this thread, unless its `stored` values are given.
  explicit FlatFilter(const StencilOptions& options, std::span<const double> stored = {});

  int64_t basis_size() const { return size_; }
  const FunctionMirrors& mirrors() const { return mirrors_; }
  const Neighborhood& neighbors(bool adjoint) const { return adjoint ? adjoint_ : forward_; }
  size_t bytes() const;

  // Of a custom basis: [output point][its input points, by number][k]. Part of the saved format.
  std::span<const double> stored_values() const { return stored_; }

  // Ψ between a target point and its neighbours, as [neighbour][k].
  void evaluate(bool adjoint, int64_t target, std::span<const int32_t> sources, double* values) const;

  // Of every output point, or of some thousands where the grids' names say where the others are.
  Fingerprint fingerprint() const;

 private:
  Polar place_of(int64_t out, int64_t in) const;
  int64_t stored_position(int64_t out, int64_t in) const;
  void sample(int64_t out, int64_t in, double* values, uint8_t* own) const;
  void normalize(int64_t out, int64_t in, double* values, const uint8_t* own) const;
  void list_pairs();
  void sample_custom_basis();
  void measure_disks();

  StencilOptions options_;
  int64_t size_;
  BasisEvaluator evaluator_;
  FunctionMirrors mirrors_;
  Neighborhood forward_;
  Neighborhood adjoint_;
  const Points& inputs_;
  const Points& outputs_;

  std::vector<double> factors_;  // [forward disk][k]
  std::vector<double> means_;    // likewise: what Normalization::Modal takes off

  std::vector<int64_t> pair_begin_;  // [output point], and the end
  std::vector<int32_t> pair_inputs_;
  std::vector<double> stored_;
};

// The output points whose disks count in a flat layer's fingerprint, and where its hashes start. Part of the
// saved format.
struct FingerprintSample {
  FingerprintSample(const Grid& in, const Grid& out, bool takes_all = false);

  std::vector<int32_t> points;  // increasing
  uint64_t seed = 0;
};

}  // namespace discosphere::detail
