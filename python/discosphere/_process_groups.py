"""The two process groups on which split layers are built. `discosphere.distributed` exports the functions."""

from typing import Any

import torch.distributed as dist

from ._arguments import REQUIRED, refuse_unknown, value_or_alias

# By "polar" and "azimuth". Empty before `init`.
current_groups: dict[str, dist.ProcessGroup | None] = {}


def init(
    polar_group: dist.ProcessGroup | None = REQUIRED,
    azimuth_group: dist.ProcessGroup | None = REQUIRED,
    **alias: Any,
) -> None:
    """Sets the groups for layers built from now on. None leaves that axis whole."""
    groups = {}
    for axis, given in (("polar", polar_group), ("azimuth", azimuth_group)):
        group = groups[axis] = value_or_alias(f"{axis}_group", given, alias, f"{axis}_process_group")
        if group is not None and not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                f"{axis}_group is {group!r}; expected None, or a ProcessGroup that this rank is in"
            )
    refuse_unknown(alias)
    current_groups.update(groups)


def finalize() -> None:
    """Forgets the groups. They stay the caller's to destroy."""
    current_groups.clear()


def is_initialized() -> bool:
    return bool(current_groups)


def polar_group() -> dist.ProcessGroup | None:
    return current_groups.get("polar")


def azimuth_group() -> dist.ProcessGroup | None:
    return current_groups.get("azimuth")


def polar_group_size() -> int:
    return 1 if (group := polar_group()) is None else group.size()


def polar_group_rank() -> int:
    return 0 if (group := polar_group()) is None else group.rank()


def azimuth_group_size() -> int:
    return 1 if (group := azimuth_group()) is None else group.size()


def azimuth_group_rank() -> int:
    return 0 if (group := azimuth_group()) is None else group.rank()


def is_distributed_polar() -> bool:
    return polar_group() is not None


def is_distributed_azimuth() -> bool:
    return azimuth_group() is not None


def group_names() -> list[str]:
    """As the operators take the two groups."""
    return ["" if group is None else group.group_name for group in (polar_group(), azimuth_group())]
