// Copies a field between channels-last and contiguous memory. LibTorch's copy takes up to ten times as long.
#pragma once

#include <discosphere/support/executor.h>
#include <discosphere/support/field.h>

namespace discosphere::detail {

// `planes` is dense (batch, channels, lat, lon) memory of the field's element type.
void copy_from_planes(const void* planes, Field field, const Executor& executor);
void copy_to_planes(ConstField field, void* planes, const Executor& executor);

}  // namespace discosphere::detail
