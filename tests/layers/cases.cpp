#include "cases.h"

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
void check(Layer layer, const Case& recorded, double tolerance) {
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

  EXPECT_TRUE(near(output, recorded.tensors.at("output"), tolerance));
  for (const auto& [name, tensor] : recorded.tensors) {
    if (!name.starts_with("grad.")) continue;
    EXPECT_TRUE(near(leaves.at(name.substr(5)).grad(), tensor, tolerance)) << name;
  }
}

void check_convolution(const Case& recorded, double tolerance) {
  for (const auto algorithm : {ds::Algorithm::Auto, ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
    SCOPED_TRACE(name_of(algorithm));
    const ds::DiscoConvOptions options =
        conv_options(recorded.args).convention(recorded.convention).algorithm(algorithm);
    if (recorded.layer == "DiscreteContinuousConvS2") {
      check(ds::DiscoConv(options), recorded, tolerance);
    } else {
      check(ds::DiscoConvTranspose(options), recorded, tolerance);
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

}  // namespace

int support::check_recorded_cases(std::string_view layer, double tolerance) {
  int count = 0;
  for (const std::string& name : case_names()) {
    const Case recorded = read_case(name);
    if (!recorded.layer.starts_with(layer)) continue;
    ++count;
    SCOPED_TRACE(name + ' ' + recorded.args.dump());
    on_every_instruction_set([&] {
      if (recorded.layer == "ResampleS2") {
        check(ds::Resample(grid_of(recorded.args, "in"), grid_of(recorded.args, "out")), recorded, tolerance);
      } else if (recorded.layer == "AttentionS2") {
        check(ds::Attention(attention_options(recorded.args).convention(recorded.convention)), recorded,
              tolerance);
      } else if (recorded.layer == "NeighborhoodAttentionS2") {
        check(ds::NeighborhoodAttention(attention_options(recorded.args).convention(recorded.convention)),
              recorded, tolerance);
      } else {
        check_convolution(recorded, tolerance);
      }
    });
  }
  return count;
}
