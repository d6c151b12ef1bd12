#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace discosphere::detail {

// Refuses a NUL character, at which the system would cut the path short and name another file.
void check_path(const std::filesystem::path& path);

// Adds bytes to the end of a file.
using Append = std::function<void(std::string_view)>;

// Has `fill` write a new file beside `path`, and renames it once it is on disk. Whatever happens, `path`
// holds either its old content or the whole new one. Follows links, and throws std::system_error, also for a
// read-only file.
void write_atomically(const std::filesystem::path& path, const std::function<void(const Append&)>& fill);

}  // namespace discosphere::detail
