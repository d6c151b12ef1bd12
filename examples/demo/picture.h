// Draws maps with titles and colour scales, as a PNG.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Panel {
  std::string title;
  int64_t nlat;
  int64_t nlon;
  std::vector<double> values;  // (nlat, nlon), north first
};

// Panels side by side, and the colour scale that they share: blue at `low`, and red at `high`.
struct PanelRow {
  std::vector<Panel> panels;
  std::string scale_title;
  double low;
  double high;
};

// All panels get one size, whatever their grids.
void write_picture(const std::string& path, const std::vector<PanelRow>& rows);
