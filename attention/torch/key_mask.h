// Attention's mask hides whole keys. Operators take it as (batch, 1, rows, columns) of the keys' grid, and
// expect finite numbers under it.
#pragma once

#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// The user's mask for this key, as (batch, 1, the key's other axes).
at::Tensor checked_key_mask(const at::Tensor& mask, const at::Tensor& key);

// With zeros for the hidden keys and values. With `hides_query` the query is the key, and gets them too.
// Fields that are one tensor stay so.
Qkv hidden(const Qkv& fields, const at::Tensor& key_mask, bool hides_query);

// Hides fields that have two axes, and gives the settings the operators' form of the user's mask, if any.
Qkv apply_key_mask(const Qkv& fields, const OptionalTensor& mask, bool hides_query,
                   AttentionSettings& settings);

// For global attention: `logs`, which is (1, 1, 1, keys), as (batch, 1, 1, keys) with kLogOfNoArea for the
// hidden keys. Without a mask it stays as it is.
at::Tensor masked_log_weights(const at::Tensor& logs, const AttentionSettings& settings);

// The operators' mask as kernels take it: (batch, rows, columns, repeats), dense. Undefined without one.
at::Tensor dense_key_mask(const AttentionSettings& settings, int64_t repeats = 1);

inline const bool* flags_or_null(const at::Tensor& flags) {
  return flags.defined() ? flags.const_data_ptr<bool>() : nullptr;
}

}  // namespace discosphere::detail
