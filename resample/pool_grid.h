#pragma once

#include <discosphere/basis/grid.h>

#include <optional>
#include <string>
#include <variant>

namespace discosphere {

// Where pooling takes the rings' weights from: a Grid; the name of one, such as "legendre-gauss", with the
// size taken from each input; or std::nullopt for equal weights. On a HEALPix grid, a kernel_size f takes
// side n to n / f.
using PoolGrid = std::variant<std::string, Grid, std::nullopt_t>;

}  // namespace discosphere
