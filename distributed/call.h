// One call of a split layer, and the notes on it that the ranks compare.
#pragma once

#include <discosphere/bridge/tensors.h>
#include <discosphere/disco/pass.h>
#include <discosphere/distributed/agreement.h>
#include <discosphere/distributed/split.h>
#include <discosphere/distributed/transfer.h>
#include <discosphere/support/require.h>

#include <iomanip>

namespace discosphere::detail {

struct SplitCall {
  Mesh mesh;
  std::shared_ptr<const Split> split;
  // Comparing notes makes the host wait for a GPU, so there the ranks do it only until a layer's first call
  // succeeds.
  bool first;
};

struct SplitConvSettings {
  OptionalTensor table;
  int64_t groups;
  std::string algorithm;
};

// What the ranks must have in common, and what is wrong with this rank's blocks.
class CallNotes {
 public:
  CallNotes(const SplitCall& call, const at::Tensor& input);

  template <class Value>
  void note(const std::string& name, const Value& value) {
    facts_[name] = concat(std::setprecision(12), value);
  }
  void note_parameter(const std::string& name, const OptionalTensor& parameter);
  // For a small tensor.
  void note_values(const std::string& name, const at::Tensor& tensor);
  void note_block(const std::string& name, const at::Tensor& block, Side side);
  // Whether there is one. With `of_keys`, it must have one channel.
  void note_mask(const OptionalTensor& mask, const at::Tensor& block, bool of_keys = false);

  // Collective. Throws on every rank if any has something wrong.
  void compare() const;

 private:
  bool compares() const { return call_.first || device_.is_cpu(); }

  const SplitCall& call_;
  Facts facts_;
  std::string problem_;
  c10::Device device_ = at::kCPU;
};

}  // namespace discosphere::detail
