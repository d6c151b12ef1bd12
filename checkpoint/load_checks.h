// Whether a file fits a model: by the names and shapes of its tensors, and by what its layers compute.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/checkpoint/model_file.h>

#include <optional>

namespace discosphere::detail {

// By the model's names, for layers to use from now on.
using NewPlans = std::map<std::string, std::shared_ptr<const Plan>>;

struct LoadSteps {
  std::map<std::string, std::string> sources;  // from each tensor's name in the model to that in the file
  NewPlans plans;
};

// Makes every check, so that nothing is changed before all have passed.
LoadSteps prepare_load(const Contents& file, const Shapes& shapes, const LayerDescriptions& layers,
                       std::optional<Convention> trained_with);

// The same for layers alone, whose weights somebody else loads. Each must have a record.
NewPlans check_layers(const Contents& file, const LayerDescriptions& layers);

}  // namespace discosphere::detail
