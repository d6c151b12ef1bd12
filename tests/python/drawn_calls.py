"""The ways to call a layer. Each is applied alike to the layer and to its dense reference.

A call takes `f(parameters, mask, *inputs)` and its arguments, and returns tensors. `noise(tensor)` gives
random numbers of that tensor's shape and type, the same on both sides.
"""

import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint


def _pair(f, mask):
    """`f` as a function of the two arguments that have derivatives."""
    return lambda parameters, inputs: f(parameters, mask, *inputs)


def _loss(f, mask):
    def loss(parameters, inputs):
        y = f(parameters, mask, *inputs)
        return (y.conj() * y).real.double().sum() / 2

    return loss


def inference(f, parameters, mask, inputs, noise):
    with torch.inference_mode():
        return f(parameters, mask, *inputs)


def backward(f, parameters, mask, inputs, noise):
    leaves = tree_map(torch.Tensor.requires_grad_, (parameters, inputs))
    y = f(parameters, mask, *inputs)
    return y, torch.autograd.grad(y, tree_leaves(leaves), noise(y))


def backward_to_one_tensor(f, parameters, mask, inputs, noise):
    leaves = tree_leaves((parameters, inputs))
    leaf = leaves[inputs[0].numel() % len(leaves)].requires_grad_()
    y = f(parameters, mask, *inputs)
    return y, torch.autograd.grad(y, leaf, noise(y))


def checkpointed(f, *arguments):
    return backward(lambda *inner: checkpoint(f, *inner, use_reentrant=False), *arguments)


def double_backward(f, parameters, mask, inputs, noise):
    leaves = tree_leaves(tree_map(torch.Tensor.requires_grad_, (parameters, inputs)))
    grads = torch.autograd.grad(_loss(f, mask)(parameters, inputs), leaves, create_graph=True)
    return torch.autograd.grad(grads, leaves, [noise(grad) for grad in grads])


def dual_numbers(f, parameters, mask, inputs, noise):
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x, noise(x)) for x in inputs]
        return tuple(forward_ad.unpack_dual(f(parameters, mask, *duals)))


def vjp(f, parameters, mask, inputs, noise):
    y, pull_back = func.vjp(_pair(f, mask), parameters, inputs)
    return y, pull_back(noise(y))


def jvp(f, parameters, mask, inputs, noise):
    return func.jvp(_pair(f, mask), (parameters, inputs), tree_map(noise, (parameters, inputs)))


def jvp_of_grad(f, parameters, mask, inputs, noise):
    gradient = func.grad(_loss(f, mask), (0, 1))
    return func.jvp(gradient, (parameters, inputs), tree_map(noise, (parameters, inputs)))


def _over_samples(function, parameters, mask, inputs):
    """Maps over the batch. A mask that has a batch of its own goes with it."""
    mapped = mask is not None and mask.dim() == inputs[-1].dim() and len(mask) > 1
    samples = [x.unsqueeze(1) for x in inputs]
    return torch.vmap(function, (None, 0 if mapped else None, 0))(
        parameters, mask.unsqueeze(1) if mapped else mask, samples
    )


def vmap_over_samples(f, parameters, mask, inputs, noise):
    return _over_samples(lambda p, m, fields: f(p, m, *fields), parameters, mask, inputs)


def gradients_per_sample(f, parameters, mask, inputs, noise):
    def gradient(p, m, fields):
        return func.grad(_loss(f, m), (0, 1))(p, fields)

    return _over_samples(gradient, parameters, mask, inputs)


def ensemble(f, parameters, mask, inputs, noise):
    """Two members, trained on one input."""
    if not parameters:
        return vmap_over_samples(f, parameters, mask, inputs, noise)
    members = {name: torch.stack([p, p.flip(0)]) for name, p in parameters.items()}
    mapped = torch.vmap(f, (0, None, *[None] * len(inputs)))
    return backward(mapped, members, mask, inputs, noise)


CALLS = [backward] * 4 + [
    inference,
    backward_to_one_tensor,
    checkpointed,
    double_backward,
    dual_numbers,
    vjp,
    jvp,
    jvp_of_grad,
    vmap_over_samples,
    gradients_per_sample,
    ensemble,
]
