#include <discosphere/attention/torch/random_state.h>

#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/query_blocks.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/bridge/transforms.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

constexpr int64_t kHashed = -1;  // in place of an offset

// The hash is an operator so that vmap can map its seeds. `block` is (all queries, first query, queries,
// keys), and the result (the seeds' shape, rows, queries, keys).
at::Tensor kept_weights_meta(const at::Tensor& seeds, c10::SymInt rows, double /*rate*/,
                             at::IntArrayRef block) {
  TORCH_CHECK(block.size() == 4, "block has ", block.size(), " numbers; expected 4");
  std::vector<c10::SymInt> shape = seeds.sym_sizes().vec();
  shape.insert(shape.end(), {std::move(rows), block[2], block[3]});
  return at::empty_symint(shape, seeds.options().dtype(at::kFloat));
}

at::Tensor kept_weights_cpu(const at::Tensor& seeds, c10::SymInt rows, double rate, at::IntArrayRef numbers) {
  at::Tensor kept = kept_weights_meta(seeds, std::move(rows), rate, numbers);
  if (kept.numel() == 0) return kept;
  const DropoutBlock block{rate, numbers[0], numbers[1], numbers[2], numbers[3]};
  const at::Tensor dense_seeds = seeds.contiguous();
  const auto* const seed_of_part = dense_seeds.const_data_ptr<int64_t>();
  auto* const data = kept.mutable_data_ptr<float>();
  const int64_t lines_per_seed = kept.size(-3) * block.queries;
  for_ranges(torch_executor(), kept.numel() / block.keys, [&](Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t seed = seed_of_part[line / lines_per_seed];
      const int64_t start = block.row_start(line % lines_per_seed);
      for (int64_t key = 0; key < block.keys; ++key)
        data[line * block.keys + key] = static_cast<float>(block.keeps(seed, start + key));
    }
  });
  return kept;
}

at::Tensor kept_weights_operator(const at::Tensor& seeds, c10::SymInt rows, double rate,
                                 at::IntArrayRef block) {
  static const auto handle = find_operator<decltype(kept_weights_operator)>("discosphere::_kept_weights");
  return handle.call(seeds, std::move(rows), rate, block);
}

at::Tensor kept_weights_batched(const at::Tensor& seeds, c10::SymInt rows, double rate,
                                at::IntArrayRef block) {
  const Vmap vmap;
  if (!vmap.maps(seeds)) return kept_weights_operator(seeds, std::move(rows), rate, block);
  return vmap.from_stacked(kept_weights_operator(vmap.stacked(seeds), std::move(rows), rate, block));
}

}  // namespace

int64_t queries_per_piece(const AttentionSettings& settings) {
  return settings.max_weights_per_launch / settings.heads / size_of(settings.plan->spec.in_grid).points();
}

std::vector<c10::SymInt> random_state_shape(const at::Tensor& query, const AttentionSettings& settings) {
  const int64_t step = queries_per_piece(settings);
  return {query.sym_size(0), step == 0 ? 1 : ceil_div(size_of(settings.plan->spec.out_grid).points(), step),
          2};
}

at::Tensor empty_random_state(const at::Tensor& query, const AttentionSettings& settings) {
  return at::empty_symint(random_state_shape(query, settings), query.options().dtype(at::kLong));
}

at::Tensor hashed_random_state(const at::Tensor& query, const AttentionSettings& settings) {
  const at::Tensor seed = hash_seeds(settings).to(query.device(), at::kLong);
  TORCH_CHECK(seed.dim() == 0, "seed has shape ", seed.sym_sizes(), "; expected a scalar");
  return at::stack({seed, at::full_like(seed, kHashed)})
      .expand_symint(random_state_shape(query, settings))
      .contiguous();
}

at::Tensor hash_seeds(const AttentionSettings& settings) {
  const at::Tensor seed = settings.seed.value_or(at::Tensor());
  return is_random_state(seed) ? seed.flatten()[0] : seed;
}

at::Tensor hashed_kept_weights(const c10::SymInt& batch, const AttentionSettings& settings,
                               const DropoutBlock& block) {
  const at::Tensor seeds = hash_seeds(settings).cpu();
  return kept_weights_operator(seeds, batch / seeds.sym_numel() * settings.heads, block.rate,
                               {block.all_queries, block.first_query, block.queries, block.keys})
      .view_symint({batch, settings.heads, block.queries, block.keys});
}

bool was_drawn_by_fused_kernel(const AttentionSettings& settings) {
  const OptionalTensor& state = settings.seed;
  return is_random_state(state) && is_known_to_have_any(unwrapped(*state).select(-1, 1).ne(kHashed));
}

// How a kernel turns random numbers into a mask is its own affair, so this asks the kernel. With all weights
// near 1, and a gradient that is 1 for query c in channel c, the value's gradient in channel c is query c's
// row of the mask.
at::Tensor recover_kept_weights(const Qkv& inputs, const AttentionSettings& settings,
                                const DropoutBlock& block) {
  TORCH_CHECK(!in_transform(),
              "a GPU's fused kernel drew this dropout, and cannot repeat it inside a torch.func "
              "transform; call the layer inside the transform too");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const int64_t heads = settings.heads;
  const auto zeros_like = [](const at::Tensor& field) { return empty_field_like(field).zero_(); };
  const auto [output, log_sum] = empty_results(inputs, heads);
  const auto [query, key, value] = inputs;
  const SavedAttention saved{
      {zeros_like(query), zeros_like(key), zeros_like(value)}, output.zero_(), log_sum.zero_(), false};
  // These scores cancel the points' areas, which could underflow in float16.
  split_heads(saved.inputs[0], heads).select(3, 0).fill_(-1);
  split_heads(saved.inputs[1], heads)
      .select(3, 0)
      .copy_(log_weights(settings.plan->spec.in_grid, at::kFloat)[0]);

  const int64_t width = value.size(1) / heads;
  std::vector<at::Tensor> rows;
  for (int64_t first = 0; first < block.queries; first += width) {
    const int64_t count = std::min(width, block.queries - first);
    const at::Tensor grad = zeros_like(output);
    split_heads(grad, heads).narrow(2, block.first_query + first, count).diagonal(0, 2, 3).fill_(1);
    const at::Tensor of_value = std::get<2>(
        attention_backward_operator(/*mask=*/std::nullopt, grad, saved.listed(), settings.plan->json, heads,
                                    /*scale=*/1, settings.dropout, settings.seed));
    rows.push_back(split_heads(of_value, heads).narrow(3, 0, count).mT().ne(0));
  }
  return at::cat(rows, 2).to(at::kFloat);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("_kept_weights(Tensor seeds, SymInt rows, float rate, int[] block) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("_kept_weights", c10::kMeta, kept_weights_meta);
  library.impl("_kept_weights", c10::kCPU, kept_weights_cpu);
  library.impl("_kept_weights", c10::DispatchKey::FuncTorchBatched, kept_weights_batched);
}

}  // namespace discosphere::detail
