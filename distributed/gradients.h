// The gradients of replicated parameters.
#pragma once

#include <discosphere/distributed/mesh.h>

namespace discosphere::detail {

// Collective. Replaces each parameter's gradient by its sum over the mesh.
void sum_gradients_over(at::TensorList parameters, const distributed::Mesh& mesh);

}  // namespace discosphere::detail
