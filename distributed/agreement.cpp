#include <discosphere/distributed/agreement.h>

#include <discosphere/distributed/transfer.h>
#include <discosphere/support/crc32.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <array>
#include <sstream>

namespace discosphere::detail {
namespace {

constexpr const char* kProblem = "problem";

std::string text_of(const Facts& facts) {
  std::string text;
  for (const auto& [name, value] : facts) text += concat(name, '\n', value, '\n');
  return text;
}

Facts facts_in(const std::string& text) {
  Facts facts;
  std::istringstream lines(text);
  for (std::string name, value; std::getline(lines, name) && std::getline(lines, value);) facts[name] = value;
  return facts;
}

// Both reductions have this length, so that ranks whose groups are mixed up still meet.
using Summary = std::array<int64_t, 6>;

// Each number's maximum over the group.
Summary largest(Summary numbers, const Group& group, c10::Device device) {
  if (group.size() == 1) return numbers;
  std::vector<at::Tensor> tensors{at::tensor(at::IntArrayRef(numbers), at::kLong).to(device)};
  c10d::AllreduceOptions options;
  options.reduceOp = c10d::ReduceOp::MAX;
  wait_for(backend_of(group, device.type())->allreduce(tensors, options));
  const at::Tensor result = tensors[0].cpu();
  std::copy_n(result.const_data_ptr<int64_t>(), numbers.size(), numbers.begin());
  return numbers;
}

// Every rank's bytes, one after the other.
at::Tensor gathered(const at::Tensor& bytes, const Group& group) {
  if (group.size() == 1) return bytes;
  at::Tensor sent = bytes.repeat({group.size()});
  at::Tensor received = at::empty_like(sent);
  std::vector<int64_t> sizes(group.size(), bytes.numel());
  wait_for(backend_of(group, bytes.device().type())->alltoall_base(received, sent, sizes, sizes));
  return received;
}

// Gathers all ranks' facts, and throws for the first that differs, or else for the first rank's problem.
[[noreturn]] void explain(Facts own, int64_t longest, const Mesh& mesh, c10::Device device) {
  std::string text = text_of(own);
  text.resize(longest);
  const at::Tensor bytes = at::from_blob(text.data(), {longest}, at::kChar).to(device);
  const at::Tensor all = gathered(gathered(bytes, mesh.polar), mesh.azimuth).cpu();
  const auto rank_title = [](int64_t polar, int64_t azimuth) {
    return concat("polar rank ", polar, ", azimuth rank ", azimuth);
  };
  const auto shown = [](const std::string& value) { return value.empty() ? "absent" : value.substr(0, 200); };

  std::string problem;
  for (int64_t i = 0; i < mesh.polar.size() * mesh.azimuth.size(); ++i) {
    Facts other = facts_in(
        {static_cast<const char*>(all.const_data_ptr()) + i * longest, static_cast<size_t>(longest)});
    const std::string where = rank_title(i % mesh.polar.size(), i / mesh.polar.size());
    if (problem.empty() && !other[kProblem].empty()) problem = concat("on ", where, ", ", other[kProblem]);
    for (const auto& entry : other) own.try_emplace(entry.first);
    for (const auto& [name, value] : own) {
      TORCH_CHECK(name == kProblem || value == other[name], "ranks disagree: ", name, " is ", shown(value),
                  " here, on ", rank_title(mesh.polar.rank(), mesh.azimuth.rank()), ", and ",
                  shown(other[name]), " on ", where,
                  ". Build the same layers on every rank, and call them alike and in the same order");
    }
  }
  TORCH_CHECK(false, problem);
}

}  // namespace

// max(x) + max(−x) is the spread of x, which is 0 if all ranks have the same x.
void check_agreement(Facts facts, const std::string& problem, const Mesh& mesh, c10::Device device) {
  facts[kProblem] = problem;
  const std::string text = text_of(facts);
  const int64_t digest = crc32(0, text);
  const int64_t column = mesh.azimuth.rank();
  const int64_t row = mesh.polar.rank();
  const auto [polar_digest, polar_minus_digest, polar_longest, max_column, max_minus_column, unused] =
      largest({digest, -digest, std::ssize(text), column, -column, 0}, mesh.polar, device);
  const auto [max_digest, max_minus_digest, longest, max_row, max_minus_row, column_spread] =
      largest({polar_digest, polar_minus_digest, polar_longest, row, -row, max_column + max_minus_column},
              mesh.azimuth, device);
  TORCH_CHECK(
      max_row + max_minus_row == 0 && column_spread == 0,
      "the polar and azimuth groups do not form a mesh; the members of a polar group must all have the same "
      "azimuth rank, and the members of an azimuth group the same polar rank");
  if (max_digest + max_minus_digest != 0) explain(std::move(facts), longest, mesh, device);
  TORCH_CHECK(problem.empty(), problem);
}

}  // namespace discosphere::detail
