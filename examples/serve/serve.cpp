// Runs a model that train.py exported. It names nothing of discosphere: linking the library registers the
// operators that the model calls.
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>
#include <memory>

#include "tensor_file.h"

namespace {

using Model = torch::inductor::AOTIModelPackageLoader;

std::string without_backtrace(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch ? from_torch->what_without_backtrace() : error.what();
}

std::unique_ptr<Model> load_model(const std::string& path) try {
  auto model = std::make_unique<Model>(path);
  if (!model->get_metadata().contains("sample_shape"))
    throw std::invalid_argument("its metadata has no sample_shape");
  return model;
} catch (const std::exception& error) {
  throw std::invalid_argument("MODEL is " + path + ", which does not load; check the path, or export it as " +
                              "train.py does. The reason: " + without_backtrace(error));
}

// Compiled code trusts its input's sizes, type and strides, and would read the wrong memory.
at::Tensor as_exported(const at::Tensor& input, Model& model) {
  const auto metadata = model.get_metadata();
  const std::string& shape = metadata.at("sample_shape");
  if (input.dim() == 0 || input.size(0) == 0 || c10::str(input.sizes().slice(1)) != shape ||
      input.scalar_type() != at::kFloat)
    throw std::invalid_argument(c10::str("INPUT holds ", input.dtype(), " of shape ", input.sizes(),
                                         "; pass a batch of one or more float32 samples of shape ", shape));
  return input.to(at::Device(metadata.at("AOTI_DEVICE_KEY"))).contiguous();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("expected the arguments MODEL.pt2 INPUT.pt OUTPUT.pt");
  const c10::InferenceMode inference;
  const std::unique_ptr<Model> model = load_model(argv[1]);
  const std::vector<at::Tensor> outputs = model->run({as_exported(read_input(argv[2]), *model)});
  if (outputs.size() != 1)
    throw std::invalid_argument(
        c10::str("MODEL returns ", outputs.size(), " tensors; export one that returns 1"));
  write_output(outputs[0].cpu(), argv[3]);
} catch (const std::exception& error) {
  std::cerr << "serve: " << without_backtrace(error) << '\n';
  return 1;
}
