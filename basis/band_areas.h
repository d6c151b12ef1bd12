// The weights of rings that come without any.
#pragma once

#include <string>
#include <vector>

namespace discosphere::detail {

struct BandAreas {
  std::vector<double> areas;  // between the midpoints to each ring's neighbours, or to a pole
  std::string warning;        // if an edge ring lies far from its pole
};

// The area between two colatitudes, per radian of longitude.
double area_between(double north, double south);

// Checks the colatitudes, and moves those that rounding put past a pole onto it.
void check_colatitudes(std::vector<double>& colatitudes);

// For checked colatitudes.
BandAreas band_areas(const std::vector<double>& colatitudes);

}  // namespace discosphere::detail
