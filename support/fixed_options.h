// A module's `options` are public, as in torch::nn, but most of them only count while it is built.
#pragma once

#include <atomic>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>

namespace discosphere::detail {

// For a list of options' names, each with whether it is unchanged. Null if all are.
inline const char* first_changed(std::initializer_list<std::pair<const char*, bool>> options) {
  for (const auto& [name, same] : options) {
    if (!same) return name;
  }
  return nullptr;
}

// Python gives the same warning.
std::string fixed_option_warning(const std::string& name);
void warn_of_fixed_option(const char* name);

// An assignment cannot be seen, so the next call warns of it, once.
template <class Options>
class FixedOptions {
 public:
  using Compare = const char* (*)(const Options& built, const Options& now);

  void remember(const Options& options, Compare changed) {
    built_ = std::make_shared<Built>(options, changed);
  }

  const Options& built() const { return built_->options; }

  void check(const Options& options) const {
    const char* name = built_->changed(built_->options, options);
    if (name != nullptr && !built_->warned.exchange(true)) warn_of_fixed_option(name);
  }

 private:
  struct Built {
    Built(Options options, Compare changed) : options(std::move(options)), changed(changed) {}

    Options options;
    Compare changed;
    std::atomic<bool> warned{false};
  };

  std::shared_ptr<Built> built_;
};

}  // namespace discosphere::detail
