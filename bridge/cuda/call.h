// The setting of one call of a GPU operator: its device, its stream and the tables that it keeps there.
#pragma once

#include <discosphere/basis/cuda/tiling.h>
#include <discosphere/bridge/tensors.h>
#include <discosphere/support/attachments.h>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include <functional>
#include <span>

namespace discosphere::detail::gpu {

// Device memory that lasts as long as a table.
class TableMemory {
 public:
  explicit TableMemory(c10::Device device) : device_(device) {}

  c10::Device device() const { return device_; }
  const std::vector<at::Tensor>& tensors() const { return tensors_; }

  // Moves the tensor to the device, if it is not there.
  at::Tensor keep(const at::Tensor& tensor);

  template <class T>
  const T* upload(const std::vector<T>& items) {
    return static_cast<const T*>(upload_bytes(std::as_bytes(std::span(items))));
  }

 private:
  const void* upload_bytes(std::span<const std::byte> bytes);

  c10::Device device_;
  std::vector<at::Tensor> tensors_;
};

// Makes the tensor's device current, and keeps autocast and autograd away from the operations inside.
class Call {
 public:
  explicit Call(const at::Tensor& tensor);

  const Gpu& gpu() const { return gpu_; }
  Gpu& gpu() { return gpu_; }

  // What `make` returned the first time that this key was asked for on this device. Only that first time
  // waits for the device.
  template <class Make>
  const auto& table(Attachments& owner, const std::string& key, const Make& make) const {
    using Table = std::invoke_result_t<Make, TableMemory&>;
    return *static_cast<const Table*>(
        find_table(owner, key, [&](TableMemory& memory) { return std::make_shared<Table>(make(memory)); }));
  }

 private:
  const void* find_table(Attachments& owner, const std::string& key,
                         const std::function<std::shared_ptr<void>(TableMemory&)>& make) const;

  c10::Device device_;
  c10::DeviceGuard device_guard_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  at::AutoDispatchBelowADInplaceOrView below_autograd_;
  Gpu gpu_;
};

// Part of a table's key that stands for a sorted list of rings.
std::string key_of(std::span<const int64_t> rings);

// One tiling per band.
std::vector<Tiling> upload_tilings(TableMemory& memory, const Footprint& footprint,
                                   const TilingTables& tables);

// Whether the gradient of a layer between these grids is summed with atomics. That lets a backward pass which
// upsamples work on the smaller grid, but its sums come in no fixed order.
bool scatters_gradient(GridSize in, GridSize out);

// For tests and benchmarks: scalar atomics even where the vector one exists.
void force_scalar_atomics(bool force);

}  // namespace discosphere::detail::gpu
