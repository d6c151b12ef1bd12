"""The `mask` argument of the layers."""

import torch
import torch.fx


# A layer that torch.fx traces by itself has a mask that may turn out to be None, so both stay calls there.
# Pickles of traced modules name them.
@torch.fx.wrap
def _checked(mask: torch.Tensor | None) -> torch.Tensor | None:
    if mask is not None and not isinstance(mask, torch.Tensor):
        raise TypeError(
            f"mask is a {type(mask).__name__}; expected a boolean tensor that is true where the data is "
            "valid, so pass it through torch.as_tensor"
        )
    return mask


@torch.fx.wrap
def _hidden(field: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return field if mask is None else torch.ops.discosphere.hide(field, _checked(mask))


def checked_mask(mask: torch.Tensor | None) -> torch.Tensor | None:
    """The operators check the rest."""
    return None if mask is None else _checked(mask)


def zero_where_hidden(field: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """With zeros where the mask is false."""
    return field if mask is None else _hidden(field, mask)
