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
    """Sets the process groups for the layers that are built from now on.

    Args:
        polar_group: the ranks among which the rings are split, or None to leave them whole.
        azimuth_group: the same for the longitudes.
        alias: torch-harmonics' names for the two, `polar_process_group` and `azimuth_process_group`.
    """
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
    """Whether `init` has been called, and `finalize` not since."""
    return bool(current_groups)


def polar_group() -> dist.ProcessGroup | None:
    """The ranks among which the rings are split, as given to `init`, or None."""
    return current_groups.get("polar")


def azimuth_group() -> dist.ProcessGroup | None:
    """The ranks among which the longitudes are split, as given to `init`, or None."""
    return current_groups.get("azimuth")


def polar_group_size() -> int:
    """The number of ranks in the polar group, or 1 without one."""
    return 1 if (group := polar_group()) is None else group.size()


def polar_group_rank() -> int:
    """This process's rank in the polar group, or 0 without one."""
    return 0 if (group := polar_group()) is None else group.rank()


def azimuth_group_size() -> int:
    """The number of ranks in the azimuth group, or 1 without one."""
    return 1 if (group := azimuth_group()) is None else group.size()


def azimuth_group_rank() -> int:
    """This process's rank in the azimuth group, or 0 without one."""
    return 0 if (group := azimuth_group()) is None else group.rank()


def is_distributed_polar() -> bool:
    """Whether `init` was given a group that splits the rings."""
    return polar_group() is not None


def is_distributed_azimuth() -> bool:
    """Whether `init` was given a group that splits the longitudes."""
    return azimuth_group() is not None


def group_names() -> list[str]:
    """As the operators take the two groups."""
    return ["" if group is None else group.group_name for group in (polar_group(), azimuth_group())]
