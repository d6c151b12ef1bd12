// The main function of each release's C++ program. `program --write FOLDER` freezes its files there, and
// `program FOLDER` fails unless those load, and give the frozen results.
#pragma once

#include <discosphere/checkpoint/checkpoint.h>

#include <torch/serialize.h>

#include <iostream>

inline at::Tensor waves(at::IntArrayRef shape) {
  return at::arange(c10::multiply_integers(shape), at::kDouble).pow(1.5).sin().view(shape).to(at::kFloat);
}

// A Model is a module whose `results()` calls the library.
template <class Model>
int run_program(int argc, char** argv) try {
  const std::string folder = argv[argc - 1];
  const auto filled_with = [](double scale) {
    auto model = std::make_shared<Model>();
    for (const at::Tensor& parameter : model->parameters())
      parameter.detach().copy_((waves(parameter.sizes()) + 0.2) * scale);
    return model;
  };
  const auto built = filled_with(0.5);
  if (argv[1] == std::string_view("--write")) {
    discosphere::save(*built, folder + "/cpp-model.safetensors");
    torch::save(built, folder + "/cpp-model.pt");
    torch::save(built->results(), folder + "/cpp-results.pt");
    return 0;
  }

  auto loaded = filled_with(NAN);
  auto from_archive = filled_with(NAN);
  discosphere::load(*loaded, folder + "/cpp-model.safetensors");
  torch::load(from_archive, folder + "/cpp-model.pt");
  std::vector<at::Tensor> frozen;
  torch::load(frozen, folder + "/cpp-results.pt");
  for (const auto& model : {built, loaded, from_archive}) {
    const std::vector<at::Tensor> results = model->results();
    TORCH_CHECK(!results.empty() && results.size() == frozen.size());
    for (size_t i = 0; i < results.size(); ++i) {
      TORCH_CHECK(results[i].sizes() == frozen[i].sizes() && results[i].dtype() == frozen[i].dtype() &&
                      ((results[i] - frozen[i]).norm() <= 2e-5 * frozen[i].norm()).item<bool>(),
                  "result ", i, " differs from the frozen one");
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
