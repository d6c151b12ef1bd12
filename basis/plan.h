// A spec is a layer's geometry as a typed value, with the defaults filled in. Its plan owns all that is
// derived from it: tables, spectra and copies on devices. Layers with equal specs hold the same plan, and
// operators find it by the spec's JSON.
#pragma once

#include <discosphere/basis/fingerprint.h>
#include <discosphere/support/memo.h>
#include <discosphere/support/registry.h>

#include <optional>
#include <string>

namespace discosphere::detail {

class Plan : public Registered {
 public:
  explicit Plan(std::string spec_json) : json(std::move(spec_json)) { count_bytes(json.size()); }

  // How many pairs of an output and an input point are connected, for counting operations. Pooling has no
  // grid to count on.
  virtual int64_t pair_count() const { return 0; }

  // For saved models. A plan without one is all in its spec.
  virtual std::optional<Fingerprint> fingerprint() const { return std::nullopt; }
  // The values of a table that the spec cannot rebuild.
  virtual std::span<const double> stored_values() const { return {}; }
  // The plan of this kind with a saved spec and table. Null for the kinds that store no tables.
  virtual std::shared_ptr<const Plan> with_saved_table(std::string_view /*json*/,
                                                       std::span<const double> /*values*/) const {
    return nullptr;
  }

  // True once. The functional forms have no constructor to warn in.
  bool is_first_to_warn() const { return !warned_.exchange(true); }

  const std::string json;

 private:
  mutable std::atomic<bool> warned_{false};
};

// For a kind of plan P, whose member `spec` has ==, to_json and from_json.
template <class P>
std::shared_ptr<const P> plan_of_spec(const decltype(P::spec)& spec) {
  return find_or_build<P>([&](const P& plan) { return plan.spec == spec; }, spec);
}

// Parses the text only if no plan has it.
template <class P>
std::shared_ptr<const P> plan_of_json(std::string_view json) {
  if (auto found = find_registered<P>([&](const P& plan) { return plan.json == json; })) return found;
  return plan_of_spec<P>(decltype(P::spec)::from_json(json));
}

// Specs keep a grid's name, which Grid's == ignores.
inline bool same_in_spec(const Grid& first, const Grid& second) {
  return first.name() == second.name() && first == second;
}

}  // namespace discosphere::detail
