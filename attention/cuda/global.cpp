// Each key's score gets the log of its area added, and the two kernels need that in different forms.
//
// Flash attention takes 16-bit types and no bias. So the log-areas ride in two extra channels of the key, as
// a high and a low part, opposite a constant in the query. The efficient kernel takes a bias that is
// broadcast over the queries. It runs in float32, since a 16-bit bias would be off by percents.
//
// Flash's backward pass rounds the normalised weights to the fields' type. On a real grid those are below
// float16's normal range, so float16 takes flash only forward, and only if no dropout ties the two passes to
// one kernel.
//
// Both are called by name: scaled_dot_product_attention would silently fall back to an N×N matrix, and does
// not return the log-sum-exp.
#include <discosphere/attention/cuda/global.h>

#include <discosphere/attention/cuda/tables.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/query_blocks.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/cuda/padding.h>
#include <discosphere/bridge/cuda/platform.h>

#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include <cmath>
#include <limits>

namespace discosphere::detail::gpu {
namespace {

constexpr int64_t kMaxGridSide = 65535;   // samples and heads are a launch's second and third dimension
constexpr int64_t kMaxFlashWidth = 192;   // beyond it, some cards lack a backward pass
constexpr double kMaxFlashDropout = 0.5;  // flash rounds the share that it keeps to 1/256
constexpr double kMaxScale = 0x1p13;      // and its inverse: the query's constant must fit float16
constexpr int64_t kAreaChannels = 2;
constexpr int64_t kFlashMultiple = 8;    // of a head's width
constexpr int64_t kLogSumMultiple = 32;  // the efficient kernel reads so many at a time

// One launch.
struct Piece {
  Range samples;
  Range queries;
  int64_t number;  // among those of its samples

  at::Tensor of_keys(const at::Tensor& rows) const { return rows.slice(0, samples.begin, samples.end); }
  at::Tensor of_queries(const at::Tensor& rows) const {
    return of_keys(rows).slice(kPointAxis, queries.begin, queries.end);
  }
  at::Tensor of_state(const at::Tensor& random_state) const { return random_state[samples.begin][number]; }
};

class GlobalAttention {
 public:
  GlobalAttention(const Call& call, const Qkv& inputs, const AttentionSettings& settings, bool is_forward)
      : call_(call), inputs_(inputs), settings_(settings) {
    const int64_t key = inputs[1].size(1) / settings.heads;
    const int64_t value = inputs[2].size(1) / settings.heads;
    const int64_t flash_width = round_up(std::max(key + kAreaChannels, value), kFlashMultiple);
    const at::ScalarType type = inputs[0].scalar_type();
    const bool suits = type == at::kBFloat16 || (type == at::kHalf && is_forward && settings.dropout == 0);
    flash_ = suits && call.gpu().major_version >= 8 && flash_width <= kMaxFlashWidth &&
             settings.dropout <= kMaxFlashDropout;
    type_ = flash_ ? type : at::kFloat;
    const auto layout = [&](int64_t width) {
      return flash_ ? PaddedChannels{settings.heads, width, flash_width}
                    : padded_channels(settings.heads, width, type_);
    };
    key_layout_ = layout(key);
    value_layout_ = layout(value);
    rows_ = {heads_of(inputs[0], key_layout_), heads_of(inputs[1], key_layout_),
             heads_of(inputs[2], value_layout_)};
    log_areas_ = find_log_areas();
    if (flash_) add_area_channels();
  }

  TensorPair forward(const at::Tensor& random_state) const {
    const auto [output, log_sum] = empty_results(inputs_, settings_.heads);
    for (const Piece& piece : pieces()) {
      const Qkv rows = rows_of(piece);
      const at::Tensor state = settings_.dropout > 0 ? piece.of_state(random_state) : at::Tensor();
      const auto [values, logs] =
          flash_ ? flash_forward(rows, state) : efficient_forward(rows, area_bias(piece), state);
      piece.of_queries(split_heads(output, settings_.heads)).copy_(values.narrow(3, 0, value_layout_.width));
      piece.of_queries(split_heads(log_sum, settings_.heads))
          .copy_(logs.narrow(kPointAxis, 0, piece.queries.size()).unsqueeze(3));
    }
    return {output, log_sum};
  }

  Qkv backward(const at::Tensor& grad_output, const at::Tensor& output, const at::Tensor& log_sum) const {
    const at::Tensor grad = heads_of(grad_output, value_layout_);
    const at::Tensor values = heads_of(output, value_layout_);
    const at::Tensor state = state_for_backward();
    Qkv grads;
    for (size_t i = 0; i < grads.size(); ++i) grads[i] = empty_field(inputs_[i].sym_sizes(), grad.options());
    for (const Piece& piece : pieces()) {
      const Saved saved{rows_of(piece), piece.of_queries(values),
                        piece.of_queries(split_heads(log_sum, settings_.heads)).squeeze(3),
                        piece.of_state(state)};
      const Qkv shares = flash_ ? flash_backward(piece.of_queries(grad), saved)
                                : efficient_backward(piece.of_queries(grad), area_bias(piece), saved);
      for (size_t i = 0; i < grads.size(); ++i) {
        const at::Tensor whole = split_heads(grads[i], settings_.heads);
        const at::Tensor share = shares[i].narrow(3, 0, whole.size(3));
        if (i == 0) {
          piece.of_queries(whole).copy_(share);
        } else if (piece.number == 0) {
          piece.of_keys(whole).copy_(share);
        } else {
          piece.of_keys(whole).add_(share);
        }
      }
    }
    return grads;
  }

 private:
  struct Saved {
    Qkv rows;
    at::Tensor output;
    at::Tensor log_sum;  // (batch, heads, queries)
    at::Tensor state;    // Philox's seed and offset
  };

  // (batch, heads, points, padded width), over memory with the heads inside the points, as the kernels
  // assume.
  at::Tensor heads_of(const at::Tensor& field, const PaddedChannels& layout) const {
    return padded(points_of(as_field(field)), layout, type_)
        .view({field.size(0), -1, layout.blocks, layout.padded_width})
        .transpose(1, 2);
  }

  Qkv rows_of(const Piece& piece) const {
    return {piece.of_queries(rows_[0]), piece.of_keys(rows_[1]), piece.of_keys(rows_[2])};
  }

  std::vector<Piece> pieces() const {
    const int64_t queries = rows_[0].size(kPointAxis);
    const int64_t step =
        flash_ || settings_.dropout == 0 ? queries * kMaxGridSide : queries_per_piece(settings_);
    std::vector<Piece> pieces;
    for (const Range samples :
         cut({0, rows_[0].size(0)}, std::clamp<int64_t>(step / queries, 1, kMaxGridSide))) {
      for (const Range part : cut({0, queries}, step)) pieces.push_back({samples, part, part.begin / step});
    }
    return pieces;
  }

  // (batch or 1, 1, 1, keys) in float32. Each row is aligned, and followed by zeros up to a whole vector
  // load.
  at::Tensor find_log_areas() const {
    const AttentionPlan& plan = *settings_.plan;
    const int64_t keys = rows_[1].size(kPointAxis);
    const auto padded_rows = [&](const at::Tensor& logs) {
      return at::constant_pad_nd(logs, {0, round_up(keys, kLogSumMultiple) + kLogSumMultiple - keys});
    };
    const at::Tensor& table =
        call_.table(plan, &AttentionTables::padded_log_weights, {}, [&](TableMemory& memory) {
          return memory.keep(padded_rows(log_weights(plan.spec.in_grid, at::kFloat)));
        });
    const at::Tensor logs = table.narrow(3, 0, keys);
    return present(settings_.mask) ? padded_rows(masked_log_weights(logs, settings_)).narrow(3, 0, keys)
                                   : logs;
  }

  // With scale = m · 2^e, the query gets 2^−e, which is exact, and the key log(area) / m. Both are padded
  // copies.
  void add_area_channels() const {
    int exponent = 0;
    const double mantissa = std::frexp(settings_.scale, &exponent);
    const at::Tensor exact = log_areas_.squeeze(2).div(mantissa);
    const at::Tensor high = exact.to(type_);
    rows_[0].narrow(3, key_layout_.width, kAreaChannels).fill_(std::ldexp(1.0, -exponent));
    rows_[1].select(3, key_layout_.width).copy_(high);
    rows_[1].select(3, key_layout_.width + 1).copy_(exact.sub(high));
  }

  at::Tensor area_bias(const Piece& piece) const {
    return piece.of_queries(
        log_areas_.expand({rows_[0].size(0), settings_.heads, rows_[0].size(kPointAxis), -1}));
  }

  // The efficient kernel reads its state on the host, except while a graph is captured.
  at::Tensor state_for_backward() const {
    if (settings_.dropout == 0) return empty_random_state(inputs_[0], settings_);
    const at::Tensor state = settings_.seed.value_or(at::Tensor()).contiguous();
    return flash_ || is_capturing_graph(state.device()) ? state : state.cpu();
  }

  std::pair<at::Tensor, at::Tensor> flash_forward(const Qkv& rows, const at::Tensor& state) const {
    const auto results = at::_scaled_dot_product_flash_attention(
        rows[0], rows[1], rows[2], settings_.dropout, /*is_causal=*/false, /*return_debug_mask=*/false,
        settings_.scale);
    if (state.defined()) state.copy_(std::get<6>(results).view(at::kLong));
    return {std::get<0>(results), std::get<1>(results)};
  }

  Qkv flash_backward(const at::Tensor& grad, const Saved& saved) const {
    const auto& [query, key, value] = saved.rows;
    const at::Tensor state = saved.state.view(at::kUInt64);
    const auto [of_query, of_key, of_value] = at::_scaled_dot_product_flash_attention_backward(
        grad, query, key, value, saved.output, saved.log_sum.contiguous(), /*cum_seq_q=*/{}, /*cum_seq_k=*/{},
        query.size(kPointAxis), key.size(kPointAxis), settings_.dropout, /*is_causal=*/false, state,
        /*philox_offset, which is unused=*/state[1], settings_.scale);
    return {of_query, of_key, of_value};
  }

  std::pair<at::Tensor, at::Tensor> efficient_forward(const Qkv& rows, const at::Tensor& bias,
                                                      const at::Tensor& state) const {
    const auto [output, log_sum, seed, offset] = at::_scaled_dot_product_efficient_attention(
        rows[0], rows[1], rows[2], bias, /*compute_log_sumexp=*/true, settings_.dropout,
        /*is_causal=*/false, settings_.scale);
    if (state.defined()) {
      // Unlike a copy, these do not wait where the two are on the host.
      state[0].fill_(seed);
      state[1].fill_(offset);
    }
    return {output, log_sum};
  }

  Qkv efficient_backward(const at::Tensor& grad, const at::Tensor& bias, const Saved& saved) const {
    const auto& [query, key, value] = saved.rows;
    const int64_t queries = query.size(kPointAxis);
    const at::Tensor log_sum =
        saved.log_sum.new_full({query.size(0), settings_.heads, round_up(queries, kLogSumMultiple)},
                               std::numeric_limits<double>::infinity());
    log_sum.narrow(kPointAxis, 0, queries).copy_(saved.log_sum);
    const auto [of_query, of_key, of_value, of_bias] = at::_scaled_dot_product_efficient_attention_backward(
        grad, query, key, value, bias, saved.output, log_sum, saved.state[0], saved.state[1],
        settings_.dropout, {true, true, true, false}, /*is_causal=*/false, settings_.scale);
    return {of_query, of_key, of_value};
  }

  const Call& call_;
  const Qkv& inputs_;
  const AttentionSettings& settings_;
  bool flash_;
  at::ScalarType type_;  // in which the kernel works
  PaddedChannels key_layout_{};
  PaddedChannels value_layout_{};
  Qkv rows_;
  at::Tensor log_areas_;
};

}  // namespace

bool has_global_kernels(const Qkv& inputs, const AttentionSettings& settings) {
  // The efficient kernel takes heads of up to 2¹⁶ channels, and its offsets within a sample have 32 bits.
  const int64_t points =
      std::max(inputs[0].size(2) * inputs[0].size(3), inputs[1].size(2) * inputs[1].size(3));
  const int64_t channels = std::max(inputs[1].size(1), inputs[2].size(1)) + kFlashMultiple * settings.heads;
  return !settings.plan->is_local() && inputs[0].scalar_type() != at::kDouble &&
         settings.scale >= 1 / kMaxScale && settings.scale <= kMaxScale &&
         static_cast<float>(settings.dropout) < 1 && channels <= kMaxGridSide &&
         points * channels <= std::numeric_limits<int32_t>::max() && queries_per_piece(settings) > 0;
}

TensorPair attend_globally(const Call& call, const Qkv& inputs, const AttentionSettings& settings,
                           const at::Tensor& random_state) {
  return GlobalAttention(call, inputs, settings, /*is_forward=*/true).forward(random_state);
}

Qkv global_gradients(const Call& call, const at::Tensor& grad_output, const Qkv& inputs,
                     const at::Tensor& output, const at::Tensor& log_sum, const AttentionSettings& settings) {
  return GlobalAttention(call, inputs, settings, /*is_forward=*/false).backward(grad_output, output, log_sum);
}

}  // namespace discosphere::detail::gpu
