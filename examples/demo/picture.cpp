#include "picture.h"

#include "font.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace {

using Color = std::array<uint8_t, 3>;  // red, green, blue

constexpr Color kPaper = {255, 255, 255};
constexpr Color kInk = {40, 40, 40};

// Sizes in pixels.
constexpr int64_t kDot = 2;  // of the font
constexpr int64_t kTextHeight = kLetterHeight * kDot;
constexpr int64_t kTitleHeight = kTextHeight + 8;
constexpr int64_t kMargin = 16;
constexpr int64_t kLeastPanelHeight = 216;
constexpr int64_t kLeastPanelWidth = 432;
constexpr int64_t kBarWidth = 18;
constexpr int64_t kTickLength = 6;
constexpr int64_t kScaleWidth = 160;  // the bar, its ticks, and numbers of ten characters

struct Box {
  int64_t left;
  int64_t top;
  int64_t width;
  int64_t height;
};

class Canvas {
 public:
  Canvas(int64_t width, int64_t height) : width_(width), pixels_(width * height, kPaper) {}

  // Gives each pixel of the box `color_at(x, y)`, counted from the box's top left. The right edge cuts it
  // off.
  void paint(const Box& box, const auto& color_at) {
    for (int64_t y = 0; y < box.height; ++y) {
      for (int64_t x = 0; x < std::min(box.width, width_ - box.left); ++x)
        pixels_[(box.top + y) * width_ + box.left + x] = color_at(x, y);
    }
  }

  void print(int64_t left, int64_t top, const std::string& text) {
    for (const char letter : text) {
      paint({left, top, kLetterWidth * kDot, kTextHeight},
            [&](int64_t x, int64_t y) { return has_ink(letter, x / kDot, y / kDot) ? kInk : kPaper; });
      left += kLetterWidth * kDot;
    }
  }

  void save(const std::string& path) const {
    png_image image{};
    image.version = PNG_IMAGE_VERSION;
    image.format = PNG_FORMAT_RGB;
    image.width = width_;
    image.height = pixels_.size() / width_;
    if (png_image_write_to_file(&image, path.c_str(), 0, pixels_.data(), 0, nullptr) == 0)
      throw std::runtime_error("cannot write " + path + "; give --output a path in a writable folder");
  }

 private:
  int64_t width_;
  std::vector<Color> pixels_;
};

// Blue at 0, through white, to red at 1. NaN, as from a scale with no range, is white.
Color color_of(double fraction) {
  constexpr Color kStops[] = {{20, 50, 120}, {90, 160, 210}, {247, 247, 243}, {235, 135, 90}, {130, 15, 35}};
  const double position = 4 * (std::isnan(fraction) ? 0.5 : std::clamp(fraction, 0.0, 1.0));
  const int below = std::min(static_cast<int>(position), 3);
  Color color;
  for (int c = 0; c < 3; ++c)
    color[c] = std::lround(std::lerp(kStops[below][c], kStops[below + 1][c], position - below));
  return color;
}

// The multiples from `low` to `high` of a round step: 1, 2 or 5 times a power of ten.
std::vector<double> round_numbers(double low, double high) {
  constexpr double kMostSteps = 7;
  const double least_step = (high - low) / kMostSteps;
  if (!std::isnormal(least_step)) return {};
  const double power = std::pow(10, std::floor(std::log10(least_step)));
  const double digit = least_step / power;
  const double step = power * (digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
  std::vector<double> numbers;
  for (int64_t n = std::llround(std::ceil(low / step)); n * step <= high; ++n) numbers.push_back(n * step);
  return numbers;
}

void draw_panel(Canvas& canvas, const Box& box, const Panel& panel, const PanelRow& row) {
  canvas.print(box.left, box.top - kTitleHeight, panel.title);
  canvas.paint(box, [&](int64_t x, int64_t y) {
    const double value = panel.values[y * panel.nlat / box.height * panel.nlon + x * panel.nlon / box.width];
    return color_of((value - row.low) / (row.high - row.low));
  });
}

void draw_scale(Canvas& canvas, const Box& bar, const PanelRow& row) {
  const auto last = static_cast<double>(bar.height - 1);
  canvas.print(bar.left, bar.top - kTitleHeight, row.scale_title);
  canvas.paint(bar, [&](int64_t, int64_t y) { return color_of(1 - y / last); });
  for (const double number : round_numbers(row.low, row.high)) {
    const int64_t x = bar.left + bar.width;
    const int64_t y = bar.top + std::lround(last * (row.high - number) / (row.high - row.low));
    canvas.paint({x, y, kTickLength, 1}, [](int64_t, int64_t) { return kInk; });
    std::ostringstream label;
    label.precision(9);
    label << number;
    canvas.print(x + 2 * kTickLength, y - kTextHeight / 2, label.str());
  }
}

}  // namespace

void write_picture(const std::string& path, const std::vector<PanelRow>& rows) {
  int64_t columns = 0;
  int64_t width = kLeastPanelWidth;
  int64_t height = kLeastPanelHeight;
  for (const PanelRow& row : rows) {
    columns = std::max<int64_t>(columns, std::ssize(row.panels));
    for (const Panel& panel : row.panels) {
      width = std::max(width, panel.nlon);
      height = std::max(height, panel.nlat);
    }
  }
  const int64_t scale_left = kMargin + columns * (width + kMargin);
  const int64_t row_height = kTitleHeight + height + kMargin;
  Canvas canvas(scale_left + kScaleWidth, kMargin + std::ssize(rows) * row_height);

  int64_t top = kMargin + kTitleHeight;
  for (const PanelRow& row : rows) {
    int64_t left = kMargin;
    for (const Panel& panel : row.panels) {
      draw_panel(canvas, {left, top, width, height}, panel, row);
      left += width + kMargin;
    }
    draw_scale(canvas, {scale_left, top, kBarWidth, height}, row);
    top += row_height;
  }
  canvas.save(path);
}
