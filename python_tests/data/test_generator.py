import numpy as np
import pytest
import torch
from published_files import pairs

from cgl_ext.data import generate, load_dataset


def degrees(dataset):
    return dataset.edge_index.flatten().bincount(minlength=dataset.num_nodes).float()


@pytest.mark.parametrize(
    ("degree", "skew", "homophily"), [(8, 0.8, 0.7), (40, 1.2, 0.9), (3, 0.0, 0.0), (10, 0.5, 1.0)]
)
def test_has_the_asked_shape(degree, skew, homophily):
    graph = generate(3001, 7, 9, degree=degree, skew=skew, homophily=homophily)
    source, target = graph.edge_index
    assert graph.x.shape == (3001, 9)
    assert set(graph.y.bincount().tolist()) == {428, 429}
    assert degrees(graph).mean() == pytest.approx(degree, rel=0.01)
    assert (graph.y[source] == graph.y[target]).float().mean() == pytest.approx(homophily, abs=0.01)
    assert (source != target).all()
    assert len(pairs(graph.edge_index.sort(dim=0).values)) == len(source)


def test_skew_makes_hubs():
    assert degrees(generate(skew=0)).max() < 30
    assert degrees(generate(skew=1.5)).max() > 150


def test_small_classes_keep_the_degree():
    graph = generate(200, classes=20, degree=30, homophily=0.9)
    assert degrees(graph).mean() == pytest.approx(30, rel=0.01)


def test_signal_is_the_length_of_a_class_mean():
    graph = generate(20_000, classes=2, features=4, degree=0, signal=3.0)
    members = graph.x[graph.y == 1]
    assert members.mean(0).norm() == pytest.approx(3.0, abs=0.1)
    np.testing.assert_allclose(members.std(0), 1, atol=0.05)


def test_seed_decides():
    first, again, other = load_dataset(), generate(seed=0), generate(seed=1)
    for field in ("x", "edge_index", "y", "time"):
        assert torch.equal(getattr(first, field), getattr(again, field))
        assert not torch.equal(getattr(first, field), getattr(other, field))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": 0}, "classes"),
        ({"homophily": 1.5}, "homophily"),
        ({"nodes": 10, "degree": 9}, "degree"),
        ({"nodes": 2**31}, "limit of 2,147,483,647"),
        ({"nodes": 2**30, "features": 10_000}, "GB of memory"),
    ],
)
def test_refuses(settings, message):
    with pytest.raises(ValueError, match=message):
        generate(**settings)
