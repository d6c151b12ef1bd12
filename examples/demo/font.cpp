#include "font.h"

#include <cctype>
#include <string_view>

namespace {

// Letters side by side, kLetterWidth columns each.
struct Strip {
  std::string_view letters;
  std::string_view rows[kLetterHeight];
};

// clang-format off
constexpr Strip kStrips[] = {
    {"ABCDEFGHIJKLM",
     {"  #   ####   #### ####  ##### #####  #### #   # #####  #### #   # #     #   # ",
      " # #  #   # #     #   # #     #     #     #   #   #       # #  #  #     ## ## ",
      "#   # #   # #     #   # #     #     #     #   #   #       # # #   #     # # # ",
      "#   # ####  #     #   # ####  ####  #  ## #####   #       # ###   #     # # # ",
      "##### #   # #     #   # #     #     #   # #   #   #       # #  #  #     #   # ",
      "#   # #   # #     #   # #     #     #   # #   #   #   #   # #   # #     #   # ",
      "#   # ####   #### ####  ##### #      #### #   # #####  ###  #   # ##### #   # "}},
    {"NOPQRSTUVWXYZ",
     {"#   #  ###  ####   ###  ####   #### ##### #   # #   # #   # #   # #   # ##### ",
      "##  # #   # #   # #   # #   # #       #   #   # #   # #   # #   # #   #     # ",
      "##  # #   # #   # #   # #   # #       #   #   # #   # #   #  # #  #   #    #  ",
      "# # # #   # #   # #   # ####   ###    #   #   # #   # # # #   #    ###    #   ",
      "#  ## #   # ####  #   # #  #      #   #   #   #  # #  # # #  # #    #    #    ",
      "#  ## #   # #     #  #  #   #     #   #   #   #  # #  ## ## #   #   #   #     ",
      "#   #  ###  #      ## # #   # ####    #    ###    #   #   # #   #   #   ##### "}},
    {"0123456789.+-",
     {" ###    #   ####  ####  #  #  #####  ###  #####  ###   ###                    ",
      "#   # ###       #     # #  #  #     #         # #   # #   #         #         ",
      "#   #   #       #     # #  #  #     #         # #   # #   #         #         ",
      "#   #   #    ###   ###  ##### ####  ####     #   ###   ####       #####  #### ",
      "#   #   #   #         #    #      # #   #   #   #   #     #         #         ",
      "#   #   #   #         #    #      # #   #   #   #   #     #  ##     #         ",
      " ###  ##### ##### ####     #  ####   ###    #    ###   ###   ##               "}}};
// clang-format on

}  // namespace

bool has_ink(char letter, int x, int y) {
  const auto capital = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  for (const Strip& strip : kStrips) {
    const size_t place = strip.letters.find(capital);
    if (place != std::string_view::npos) return strip.rows[y][place * kLetterWidth + x] == '#';
  }
  return false;
}
