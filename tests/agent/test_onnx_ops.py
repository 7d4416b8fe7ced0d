"""The export formulations of operators, against the native ones."""

import pytest
import torch
from torch.nn import functional

from auxnav.agent.onnx_ops import resize_area, scatter_add, scatter_max


@pytest.fixture(params=[False, True], ids=["native", "export"], autouse=True)
def export_mode(request, monkeypatch):
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: request.param)


def test_scatter_add_accumulates_repeated_indices():
    totals = scatter_add(torch.ones(1, 3), torch.tensor([[2, 0, 2]]), torch.tensor([[1.0, 2, 4]]))
    assert totals.tolist() == [[3, 1, 6]]


def test_scatter_max_reduces_repeated_indices():
    values = torch.tensor([[[5.0], [0.5], [4]]])
    maxima = scatter_max(torch.ones(1, 3, 1), torch.tensor([[2, 0, 2]]), values)
    assert maxima.flatten().tolist() == [1, 1, 5]


@pytest.mark.parametrize("size", [(3, 4), (5, 7)])
def test_resize_area_matches_adaptive_average_pooling(size):
    images = torch.randint(256, (2, 12, 16, 3), dtype=torch.uint8)
    expected = functional.adaptive_avg_pool2d(images.movedim(3, 1).float(), size).movedim(1, 3)
    torch.testing.assert_close(resize_area(images, size), expected)
