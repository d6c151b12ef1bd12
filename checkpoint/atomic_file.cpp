#include <discosphere/checkpoint/atomic_file.h>

#include <discosphere/runtime/require.h>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>

namespace discosphere::detail {

namespace fs = std::filesystem;

void write_atomically(const fs::path& path, std::span<const std::string_view> pieces) {
  // A link keeps pointing at the file, and a replaced file keeps its permissions.
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  const fs::file_status old = fs::status(target);
  require(!fs::exists(old) || fs::is_regular_file(old), "path is ", path,
          ", which exists and is not a file; give the name of the file to write");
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
  if (error != 0) {
    throw std::system_error(error, std::generic_category(),
                            concat("cannot write ", path, ", and any earlier file there is unchanged"));
  }
  if (const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);  // makes the rename last, where the file system can
    close(folder);
  }
}

}  // namespace discosphere::detail
