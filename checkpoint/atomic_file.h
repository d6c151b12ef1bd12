#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace discosphere::detail {

// Writes the pieces to a new file beside `path`, and renames it once it is on disk. Whatever happens, `path`
// holds either its old content or the whole new one. Throws std::system_error.
void write_atomically(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace discosphere::detail
