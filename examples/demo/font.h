// A bitmap font for the picture's labels: capitals, digits and the signs of a number.
#pragma once

constexpr int kLetterWidth = 6;  // with the gap to the next letter
constexpr int kLetterHeight = 7;

// Whether this dot of a letter is drawn, with (0, 0) at the top left. Small letters look like capitals, and
// characters that the font lacks are blank.
bool has_ink(char letter, int x, int y);
