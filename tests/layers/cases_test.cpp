// Every recorded result of a torch-harmonics release.
#include "../support/layer_args.h"
#include "support.h"

#include <filesystem>
#include <fstream>

namespace {

using namespace support;

struct Case {
  std::string layer;
  Json args;
  ds::Convention convention;
  std::map<std::string, Tensor> tensors;
};

Case read_case(const std::string& name) {
  std::ifstream file(std::filesystem::path(CASES_FOLDER) / name, std::ios::binary);
  uint64_t size = 0;
  file.read(reinterpret_cast<char*>(&size), sizeof(size));
  std::string text(size, ' ');
  file.read(text.data(), std::ssize(text));
  Json header = Json::parse(text);
  const Json metadata = header["__metadata__"];
  header.erase("__metadata__");

  Case recorded{metadata["layer"],
                Json::parse(metadata["args"].get<std::string>()),
                ds::convention_named("torch-harmonics-" + metadata["release"].get<std::string>()),
                {}};
  for (const auto& [key, entry] : header.items()) {
    const Tensor tensor = torch::empty(entry["shape"].get<std::vector<int64_t>>());
    file.seekg(std::streamoff(sizeof(size) + size + entry["data_offsets"][0].get<uint64_t>()));
    EXPECT_TRUE(file.read(static_cast<char*>(tensor.data_ptr()), std::streamsize(tensor.nbytes())));
    recorded.tensors[key] = tensor;
  }
  return recorded;
}

template <class Layer>
void check(Layer layer, const Case& recorded) {
  std::map<std::string, Tensor> leaves;
  for (const auto& parameter : layer->named_parameters()) {
    leaves["param." + parameter.key()] = parameter.value();
    ASSERT_EQ(parameter.value().sizes(), recorded.tensors.at("param." + parameter.key()).sizes());
    parameter.value().detach().copy_(recorded.tensors.at("param." + parameter.key()));
  }
  for (const auto& [name, tensor] : recorded.tensors) {
    if (name.starts_with("input.")) leaves[name] = tensor.clone().requires_grad_();
  }
  const Tensor output = [&] {
    if constexpr (requires { layer->q_weights; }) {
      if (leaves.contains("input.1")) return layer(leaves["input.0"], leaves["input.1"], leaves["input.2"]);
    }
    return layer(leaves["input.0"]);
  }();
  output.backward(recorded.tensors.at("grad_output"));

  constexpr double kTolerance = 5e-5;
  EXPECT_TRUE(near(output, recorded.tensors.at("output"), kTolerance));
  for (const auto& [name, tensor] : recorded.tensors) {
    if (!name.starts_with("grad.")) continue;
    EXPECT_TRUE(near(leaves.at(name.substr(5)).grad(), tensor, kTolerance)) << name;
  }
}

void check_convolution(const Case& recorded) {
  for (const auto algorithm : {ds::Algorithm::Auto, ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
    SCOPED_TRACE(name_of(algorithm));
    const ds::DiscoConvOptions options =
        conv_options(recorded.args).convention(recorded.convention).algorithm(algorithm);
    if (recorded.layer == "DiscreteContinuousConvS2") {
      check(ds::DiscoConv(options), recorded);
    } else {
      check(ds::DiscoConvTranspose(options), recorded);
    }
  }
}

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(CASES_FOLDER)) {
    if (entry.path().extension() == ".safetensors") names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

TEST(RecordedCases, AllMatch) {
  const std::vector<std::string> names = case_names();
  EXPECT_EQ(names.size(), 218U);
  for (const std::string& name : names) {
    const Case recorded = read_case(name);
    SCOPED_TRACE(name + ' ' + recorded.args.dump());
    on_every_instruction_set([&] {
      if (recorded.layer == "ResampleS2") {
        check(ds::Resample(grid_of(recorded.args, "in"), grid_of(recorded.args, "out")), recorded);
      } else if (recorded.layer == "AttentionS2") {
        check(ds::Attention(attention_options(recorded.args).convention(recorded.convention)), recorded);
      } else if (recorded.layer == "NeighborhoodAttentionS2") {
        check(ds::NeighborhoodAttention(attention_options(recorded.args).convention(recorded.convention)),
              recorded);
      } else {
        check_convolution(recorded);
      }
    });
  }
}

}  // namespace
