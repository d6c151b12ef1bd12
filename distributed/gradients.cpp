#include <discosphere/distributed/gradients.h>

#include <discosphere/bridge/tensors.h>
#include <discosphere/distributed/agreement.h>
#include <discosphere/distributed/transfer.h>
#include <discosphere/support/require.h>

namespace discosphere::detail {

void sum_gradients_over(at::TensorList parameters, const Mesh& mesh) {
  if (parameters.empty()) return;
  const at::NoGradGuard no_grad;
  Facts facts;
  std::map<std::pair<at::ScalarType, c10::DeviceType>, std::vector<at::Tensor>> buckets;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& grad = parameters[i].grad();
    if (!grad.defined()) continue;
    TORCH_CHECK(grad.layout() == at::kStrided, "the gradient of parameter ", i, " has layout ", grad.layout(),
                "; expected a dense one");
    facts[concat("the gradient of parameter ", i)] = concat(grad.scalar_type(), grad.sizes());
    const at::Tensor real = grad.is_complex() ? at::view_as_real(grad) : grad;
    buckets[{sum_type(real.scalar_type()), real.device().type()}].push_back(real);
  }
  if (parameters[0].is_cpu()) check_agreement(facts, "", mesh, at::kCPU);

  for (const auto& [kind, grads] : buckets) {
    std::vector<at::Tensor> flat;
    for (const at::Tensor& grad : grads) flat.push_back(grad.flatten().to(kind.first));
    std::vector<at::Tensor> sums{at::cat(flat)};
    for (const Group& group : {mesh.polar, mesh.azimuth}) {
      if (group.size() > 1) wait_for(backend_of(group, kind.second)->allreduce(sums));
    }
    int64_t offset = 0;
    for (const at::Tensor& grad : grads) {
      grad.copy_(sums[0].narrow(0, offset, grad.numel()).view(grad.sizes()));
      offset += grad.numel();
    }
  }
}

}  // namespace discosphere::detail
