// Makes ranks that disagree fail together, before any field moves.
#pragma once

#include <discosphere/distributed/mesh.h>

#include <map>
#include <string>

namespace discosphere::detail {

// Values by name. None holds a line break.
using Facts = std::map<std::string, std::string>;

// Collective. Throws on every rank if their facts differ, or if any has a `problem`.
void check_agreement(Facts facts, const std::string& problem, const distributed::Mesh& mesh,
                     c10::Device device);

}  // namespace discosphere::detail
