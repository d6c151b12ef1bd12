#include <discosphere/checkpoint/atomic_file.h>

#include <discosphere/support/require.h>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>

namespace discosphere::detail {
namespace {

namespace fs = std::filesystem;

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
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0)
    throw std::system_error(errno, std::generic_category());
}

// A link keeps pointing at the file, and a replaced file keeps its permissions.
void replace_file(const fs::path& path, std::span<const std::string_view> pieces) {
  const fs::file_status old = fs::status(path);
  require(!fs::exists(old) || fs::is_regular_file(old), "path is ", path,
          ", which exists and is not a file; give the name of the file to write");
  if (fs::exists(old)) check_writable(path, old.permissions());
  const fs::path target = followed(fs::absolute(path));
  require(!fs::exists(old) || (fs::exists(target) && fs::equivalent(path, target)), "path is ", path,
          ", an open file that has no name and cannot be replaced; give the name of the file to write");
  const fs::path draft =
      target.parent_path() / concat(".discosphere-", std::hex, std::random_device()(), ".tmp");

  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  int error = file < 0 ? errno : 0;
  const auto check = [&](bool succeeded) { error = error == 0 && !succeeded ? errno : error; };
  if (file >= 0) {
    std::error_code ignored;  // not every file system has permissions
    if (fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
    for (std::string_view rest : pieces) {
      while (error == 0 && !rest.empty()) {
        const ssize_t written = write(file, rest.data(), rest.size());
        check(written >= 0 || errno == EINTR);
        rest.remove_prefix(std::max<ssize_t>(written, 0));
      }
    }
    check(fsync(file) == 0);
    check(close(file) == 0);
    if (error == 0) check(rename(draft.c_str(), target.c_str()) == 0);
    if (error != 0) unlink(draft.c_str());
  }
  if (error != 0) throw std::system_error(error, std::generic_category());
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

void write_atomically(const fs::path& path, std::span<const std::string_view> pieces) {
  check_path(path);
  try {
    replace_file(path, pieces);
  } catch (const std::system_error& error) {
    const bool forbidden = error.code() == std::errc::permission_denied;
    throw std::system_error(
        error.code(),
        concat("cannot write ", path, ", and any earlier file there is unchanged",
               forbidden ? ". It or its folder is read-only; allow writing, or save elsewhere" : ""));
  }
}

}  // namespace discosphere::detail
