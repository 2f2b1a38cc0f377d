import pytest
import torch

from npga.training.encoders.pointwise import LinearAsConvolution


@pytest.mark.parametrize("rows", [(), (1,), (5,), (3, 7), (2, 3, 4)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_runs_as_a_convolution_with_the_same_result(rows, bias):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(6, 9, bias), torch.randn(*rows, 12)[..., ::2]
    with LinearAsConvolution():
        result = layer(x)
    torch.testing.assert_close(result, layer(x))
    assert "Convolution" in ancestry(result.grad_fn)


def ancestry(node):
    return node.name() + "".join(ancestry(parent) for parent, _ in node.next_functions if parent)
