#include <discosphere/checkpoint/atomic_file.h>

#include <discosphere/support/require.h>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <utility>

namespace discosphere::detail {
namespace {

namespace fs = std::filesystem;

void check_call(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

// Where a chain of links ends, even if nothing is there yet. The system has found that it does end.
fs::path followed(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

// A rename asks only the folder's permissions. The superuser may write to anything, so the file's own are
// read too.
void check_writable(const fs::path& path, fs::perms permissions) {
  constexpr auto kWrite = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if ((permissions & kWrite) == fs::perms::none) throw std::system_error(EACCES, std::generic_category());
  check_call(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0);
}

void append_to(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    check_call(written >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

// A link keeps pointing at the file, and a replaced file keeps its permissions.
void replace_file(const fs::path& path, const std::function<void(const Append&)>& fill) {
  const fs::file_status old = fs::status(path);
  require(!fs::exists(old) || fs::is_regular_file(old), "path is ", path,
          ", which exists and is not a file; give the name of the file to write");
  if (fs::exists(old)) check_writable(path, old.permissions());
  const fs::path target = followed(fs::absolute(path));
  require(!fs::exists(old) || (fs::exists(target) && fs::equivalent(path, target)), "path is ", path,
          ", an open file that has no name and cannot be replaced; give the name of the file to write");
  const fs::path draft =
      target.parent_path() / concat(".discosphere-", std::hex, std::random_device()(), ".tmp");

  int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check_call(file >= 0);
  try {
    std::error_code ignored;  // not every file system has permissions
    if (fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
    fill([&](std::string_view bytes) { append_to(file, bytes); });
    check_call(fsync(file) == 0);
    check_call(close(std::exchange(file, -1)) == 0);
    check_call(rename(draft.c_str(), target.c_str()) == 0);
  } catch (...) {
    if (file >= 0) close(file);
    unlink(draft.c_str());
    throw;
  }
  if (const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);  // makes the rename last, where the file system can
    close(folder);
  }
}

}  // namespace

void check_path(const fs::path& path) {
  require(path.native().find('\0') == std::string::npos, "path has a NUL character after \"", path.c_str(),
          "\", and no file name can; remove it");
}

void write_atomically(const fs::path& path, const std::function<void(const Append&)>& fill) {
  check_path(path);
  try {
    replace_file(path, fill);
  } catch (const std::system_error& error) {
    const bool forbidden = error.code() == std::errc::permission_denied;
    throw std::system_error(
        error.code(),
        concat("cannot write ", path, ", and any earlier file there is unchanged",
               forbidden ? ". It or its folder is read-only; allow writing, or save elsewhere" : ""));
  }
}

}  // namespace discosphere::detail
