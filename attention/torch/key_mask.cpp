#include <discosphere/attention/torch/key_mask.h>

#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/masks.h>

namespace discosphere::detail {

at::Tensor checked_key_mask(const at::Tensor& mask, const at::Tensor& key) {
  check_mask(mask, key, kLayerKeyName);
  TORCH_CHECK(key.dim() >= 3, kLayerKeyName, " has shape ", key.sym_sizes(),
              "; expected (batch, channels, the grid's shape)");
  const at::Tensor aligned = spread_over_points(mask, key, /*axes=*/0);
  TORCH_CHECK(aligned.sym_size(1) == 1, "mask has shape ", mask.sym_sizes(), ", which gives it ",
              aligned.sym_size(1),
              " channels; attention hides whole points, so expected the grid's shape or ",
              "(batch, 1, the grid's shape)");
  std::vector<c10::SymInt> shape = key.sym_sizes().vec();
  shape[1] = 1;
  return aligned.expand_symint(shape);
}

Qkv hidden(const Qkv& fields, const at::Tensor& key_mask, bool hides_query) {
  const auto& [query, key, value] = fields;
  const at::Tensor keys = hidden(key, key_mask);
  if (!value.is_same(key)) check_mask(key_mask, value, kLayerValueName);
  return {hides_query ? keys : query, keys, value.is_same(key) ? keys : hidden(value, key_mask)};
}

Qkv apply_key_mask(const Qkv& fields, const OptionalTensor& mask, bool hides_query,
                   AttentionSettings& settings) {
  if (!present(mask)) return fields;
  const Grid& grid = settings.plan->spec.in_grid;
  const GridSize size = size_of(grid);
  check_field(fields[1], kLayerKeyName, size.nlat, size.nlon);
  const at::Tensor on_grid = checked_key_mask(*mask, with_grid_axes(fields[1], grid));
  settings.mask = on_grid.dim() == 4 ? on_grid : on_grid.unsqueeze(2);
  return hidden(fields, *settings.mask, hides_query);
}

at::Tensor masked_log_weights(const at::Tensor& logs, const AttentionSettings& settings) {
  if (!present(settings.mask)) return logs;
  return logs.where(settings.mask->flatten(2).unsqueeze(2), kLogOfNoArea);
}

at::Tensor dense_key_mask(const AttentionSettings& settings, int64_t repeats) {
  if (!present(settings.mask)) return {};
  return settings.mask->movedim(1, -1).expand({-1, -1, -1, repeats}).contiguous();
}

}  // namespace discosphere::detail
