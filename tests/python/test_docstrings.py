"""help() explains every public name: its arguments, and the shapes of its tensors."""

import inspect
import re

import pytest
import torch

import discosphere as ds
from discosphere import distributed as dd

MODULES = [ds, *filter(inspect.ismodule, (getattr(ds, name) for name in ds.__all__))]
EXPORTED = {name: getattr(module, name) for module in MODULES for name in module.__all__}
CLASSES = {name: value for name, value in EXPORTED.items() if inspect.isclass(value)}
LAYERS = {name: cls for name, cls in CLASSES.items() if issubclass(cls, torch.nn.Module)}
MEMBERS = {
    f"{base.__name__}.{name}": getattr(base, name)
    for cls in CLASSES.values()
    for base in cls.__mro__
    if base.__module__.startswith("discosphere.")
    for name, member in vars(base).items()
    if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
}
PUBLIC = EXPORTED | MEMBERS
SHAPE = r"\((batch|\.\.\.), "


def arguments_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def section(layer, title):
    """Its entries, by each of the names before their colon."""
    body = layer.__doc__.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^ {4}(\S[^:\n]*): (.+)", body, re.MULTILINE)
    return {name: text for names, text in entries for name in names.split(", ")}


def test_the_walk_reaches_submodules_methods_and_properties():
    assert {"sum_gradients", "Grid.healpix", "Grid.areas", "_Convolution.forward"} <= PUBLIC.keys()
    assert {"RealSHT", "DistributedFillS2"} <= LAYERS.keys()


def test_every_public_name_has_a_docstring_of_its_own():
    assert [name for name, value in PUBLIC.items() if not (value.__doc__ or "").strip()] == []


def test_every_argument_is_named():
    # These only extend torch.nn.Module's.
    described = {name: value for name, value in PUBLIC.items() if not name.endswith(".register_buffer")}
    missing = [
        f"{name}: {argument}"
        for name, value in described.items()
        if callable(value)
        for argument in arguments_of(value)
        if not re.search(rf"`{argument}`|^ +(\w+, )*{argument}\b", value.__doc__, re.MULTILINE)
    ]
    assert missing == []


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_lists_its_arguments_and_shapes(name):
    layer = LAYERS[name]
    assert list(section(layer, "Args")) == arguments_of(layer)
    shapes = section(layer, "Shapes")
    assert re.match(SHAPE, shapes["query" if "Attention" in name else "input"])
    assert shapes["output"].startswith("(")
    assert re.search(SHAPE, layer.forward.__doc__)


CONV = {"in_channels": 4, "out_channels": 6, "kernel_shape": 3, "basis_type": "morlet", "groups": 2}
ATTENTION = {"in_channels": 4, "num_heads": 2, "k_channels": 6, "out_channels": 10, "use_qknorm": True}


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (ds.DiscreteContinuousConvS2, CONV),
        (ds.DiscreteContinuousConvTransposeS2, CONV),
        (dd.DistributedDiscreteContinuousConvS2, CONV),
        (dd.DistributedDiscreteContinuousConvTransposeS2, CONV),
        (ds.AttentionS2, ATTENTION),
        (ds.NeighborhoodAttentionS2, ATTENTION),
        (dd.DistributedNeighborhoodAttentionS2, ATTENTION),
        (ds.SpectralConvS2, {"in_channels": 6, "out_channels": 8, "num_groups": 2, "bias": True, "lmax": 5}),
    ],
)
def test_parameters_have_the_shapes_that_are_given(cls, options):
    layer = cls(in_shape=(9, 16), out_shape=(9, 16), **options)
    shapes = section(cls, "Shapes")
    found = {name: parameter.shape for name, parameter in layer.named_parameters()}
    given = {name: eval(re.match(r"\(.*?\)", shapes[name])[0], options | {"K": 9}) for name in found}
    assert found
    assert found == given
