"""torch-harmonics' tables, which the harmonic layers list for code that reads them."""

import math
import pickle

import pytest
import torch

import discosphere as ds
from support import assert_close


def test_a_table_is_listed_only_when_read_and_is_never_pickled():
    layer = ds.InverseRealSHT(721, 1440, 721)
    assert layer._plan.nbytes < 4 << 20
    small = ds.InverseRealSHT(33, 64, convention="torch-harmonics-0.8.0")
    assert small.pct.shape == (33, 33, 33)
    assert len(pickle.dumps(small)) < 4096
    with pytest.warns(UserWarning, match='"pct" is a table in torch-harmonics'):
        small.pct = None
    with pytest.warns(UserWarning, match='"pct" is a table in torch-harmonics'):
        small.register_buffer("pct", torch.ones(1))
    assert small.to("meta").pct.is_meta


@pytest.mark.parametrize("release", ["0.7.4", "0.8.0", "0.9.0", "0.9.2", "0.9.3"])
def test_a_table_is_that_of_its_release(release):
    there, back = (
        cls(6, 12, 4, 4, "lobatto", convention=f"torch-harmonics-{release}")
        for cls in (ds.RealSHT, ds.InverseRealSHT)
    )
    x, a = torch.randn(6, 12, dtype=torch.float64), torch.randn(4, 4, dtype=torch.cdouble)
    modes = torch.fft.rfft(x, norm="forward")[:, :4] * (1 if release == "0.9.3" else 2 * math.pi)
    assert_close(torch.einsum("km,mlk->lm", modes, there.weights.cdouble()), there(x), 1e-14)
    modes = torch.einsum("lm,mkl->km" if release >= "0.9" else "lm,mlk->km", a, back.pct.cdouble())
    assert_close(torch.fft.irfft(modes, 12, norm="forward"), back(a), 1e-14)


@pytest.mark.parametrize(("cls", "table"), [(ds.RealSHT, "weights"), (ds.QuadratureS2, "quad_weight")])
def test_a_table_that_was_changed_in_place_is_an_error(cls, table):
    layer = cls(ds.Grid("equiangular", 13, 24))
    getattr(layer, table)[..., 3:].zero_()
    for use in (lambda: layer(torch.ones(13, 24)), layer.float, lambda: pickle.dumps(layer)):
        with pytest.raises(RuntimeError, match="changed in place"):
            use()


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.there = ds.QuadratureS2((6, 12)), ds.RealSHT(6, 12).float()

    def forward(self, x):
        return (
            self.there(x * self.mean.quad_weight * self.there.weights[0, 0, :, None]).real
            + self.mean(x).sum()
        )


@pytest.mark.parametrize("tracer", ["compile", "export", "strict export", "fx"])
def test_code_that_reads_a_table_is_traced_and_leaves_it_whole(tracer):
    model, x = Weighted(), torch.randn(2, 3, 6, 12)
    if tracer == "compile":
        traced = torch.compile(model, fullgraph=True, backend="aot_eager")
    elif tracer == "fx":
        traced = torch.fx.symbolic_trace(model)
    else:
        traced = torch.export.export(model, (x,), strict=tracer != "export").module()
    assert_close([traced(x), model(x)], [Weighted()(x)] * 2)
