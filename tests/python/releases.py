"""What tests/frozen keeps of each release's Python package.

With a release installed, `python releases.py VERSION` writes its files. Run that once, when it is released.
"""

import importlib
import inspect
import json
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

import discosphere as ds

FROZEN = Path(__file__).resolve().parents[1] / "frozen"


def program_of(version):
    """A pickle finds the model's class under this module's name."""
    sys.path.append(str(FROZEN / version))
    try:
        return importlib.import_module(f"program_{version.replace('.', '_')}")
    finally:
        sys.path.pop()


def step(model, program):
    """The outputs and the gradients. The batch is not the one that was exported."""
    x, *others = program.example(3)
    outputs = model(x.requires_grad_(), *others)
    parameters = dict(model.named_parameters())
    loss = sum((y * program.waves(*y.shape)).sum() for y in outputs)
    x_grad, *grads = torch.autograd.grad(loss, [x, *(parameters[name] for name in sorted(parameters))])
    flat = [(torch.view_as_real(grad) if grad.is_complex() else grad).flatten() for grad in grads]
    return [*outputs, x_grad, torch.cat(flat)]


def public_names():
    """Each name of each public module, and each public attribute that its classes define."""
    modules = [ds, *(value for name in ds.__all__ if inspect.ismodule(value := getattr(ds, name)))]
    for module in modules:
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            for attribute in dir(value) if inspect.isclass(value) else []:
                if attribute == "forward" or not (attribute[0] == "_" or hasattr(torch.nn.Module, attribute)):
                    yield f"{module.__name__}.{name}.{attribute}", getattr(value, attribute)


def parameters_of(value):
    """[name, kind, default] for each parameter, if it takes any."""
    if not callable(value):
        return []

    def default_of(parameter):
        """The mark of a parameter without one, and any other marker, prints in angle brackets."""
        return None if repr(parameter.default).startswith("<") else repr(parameter.default)

    return [[p.name, p.kind.name, default_of(p)] for p in inspect.signature(value).parameters.values()]


def operator_schemas():
    """Of the operators that an exported program can hold, also after decompositions."""
    schemas = torch._C._jit_get_all_schemas()
    return {s.name: s for s in schemas if s.name.startswith("discosphere::") and "::_" not in s.name}


def freeze(version):
    program, folder = program_of(version), FROZEN / version
    assert ds.__version__.startswith(version), f"release {ds.__version__} is installed"
    model, (x, *others) = program.Model(), program.example(2)
    ds.save(model, folder / "model.safetensors")
    torch.save(model, folder / "model.pickle")
    shapes = ({0: torch.export.Dim("batch")}, *[None] * len(others))
    exported = torch.export.export(model, (x, *others), dynamic_shapes=shapes)
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the folders of this machine
    torch.export.save(exported, folder / "model.pt2")
    with tempfile.TemporaryDirectory() as scratch:
        groups = {"step": step(model, program), "other": program.other_results(Path(scratch))}
    tensors = {f"{group}.{i:02}": t for group, results in groups.items() for i, t in enumerate(results)}
    save_file({name: t.detach().contiguous() for name, t in tensors.items()}, folder / "results.safetensors")
    lines = [f"{json.dumps(name)}: {json.dumps(parameters_of(value))}" for name, value in public_names()]
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "operators.txt").write_text("".join(sorted(f"{s}\n" for s in operator_schemas().values())))


if __name__ == "__main__":
    freeze(sys.argv[1])
