from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings, strategies as st
from published_files import dense, pairs

from cgl_ext.data import Dataset, Protocol, cut_tasks, generate, load_dataset

GRAPH = generate(nodes=350, classes=7, features=4, degree=6)


def splits(arrival):
    return arrival.train, arrival.val, arrival.test


def labelled(y, **fields):
    edges = fields.pop("edges", [[], []])
    return Dataset("toy", np.ones((len(y), 2)), edges, y, **fields)


@settings(max_examples=60)
@given(
    protocol=st.builds(
        Protocol,
        scenario=st.sampled_from(["class", "task", "time"]),
        edges=st.sampled_from(["evolving", "isolated", "full"]),
        classes_per_task=st.integers(1, 7),
        shuffle_classes=st.booleans(),
        drop_leftover=st.booleans(),
        time_tasks=st.integers(1, 8),
    ),
    sparse=st.booleans(),
    seed=st.integers(0, 99),
)
def test_each_task_sees_its_induced_graph(protocol, sparse, seed):
    dataset = replace(GRAPH, x=sp.csr_array(GRAPH.x.numpy())) if sparse else GRAPH
    stream = cut_tasks(dataset, protocol, seed)
    all_edges = pairs(GRAPH.edge_index)
    count, edges, so_far = 0, [], set()
    for task, arrival in enumerate(stream):
        new = stream.nodes[count : count + arrival.x.shape[0]]
        count += len(new)
        np.testing.assert_array_equal(dense(arrival.x), GRAPH.x[new])
        members = torch.cat([split.nodes for split in splits(arrival)])
        assert members.max() < count
        for split in splits(arrival):
            assert torch.equal(split.labels, GRAPH.y[stream.nodes[split.nodes]])
            assert (
                torch.equal(split.labels.unique(), arrival.classes) or protocol.scenario == "time"
            )
        members = set(stream.nodes[members].tolist())
        assert len(members) == sum(len(split.nodes) for split in splits(arrival))
        assert not members & so_far
        so_far |= members

        added = stream.nodes[arrival.edge_index].T.tolist()
        edges = added if protocol.edges == "isolated" else edges + added
        visible = {"evolving": so_far, "isolated": members, "full": set(stream.nodes.tolist())}
        induced = [[*e] for e in all_edges if visible[protocol.edges].issuperset(e)]
        assert sorted(edges) == sorted(induced), task
    assert len(so_far) == count == len(stream.nodes)


def test_classes_come_in_label_order_and_split_60_20_20():
    stream = cut_tasks(GRAPH)
    assert [a.classes.tolist() for a in stream] == [[0, 1], [2, 3], [4, 5], [6]]
    assert [s.labels.bincount().tolist() for s in splits(stream[0])] == [
        [30] * 2,
        [10] * 2,
        [10] * 2,
    ]
    assert torch.equal(stream[-1].x, stream[2:][1].x)
    assert stream.notes == []


def test_a_dropped_leftover_is_named():
    stream = cut_tasks(GRAPH, Protocol(drop_leftover=True, edges="full"))
    assert (len(stream), len(stream[0].x)) == (3, 300)
    assert stream.notes == ["left out, to keep the tasks equal: class 6"]


def test_the_split_depends_on_the_seed_alone():
    def tested(seed, **protocol):
        stream = cut_tasks(GRAPH, Protocol(**protocol), seed)
        return {node for a in stream for node in stream.nodes[a.test.nodes].tolist()}

    assert tested(0) == tested(0, edges="isolated", shuffle_classes=True) != tested(1)
    orders = [
        cut_tasks(GRAPH, Protocol(shuffle_classes=True), seed)[0].classes for seed in range(5)
    ]
    assert len({tuple(order.tolist()) for order in orders}) > 1


def test_a_class_too_small_to_split_is_named():
    stream = cut_tasks(labelled([0, 0, 0, 1, 1, 2, 2, 2], class_names=("a", "b", "c")))
    assert [len(split.nodes) for split in splits(stream[0])] == [2, 2, 2]
    assert stream[0].classes.tolist() == [0, 2]
    assert 'class "b"' in stream.notes[0]
    with pytest.raises(ValueError, match=r"too few labelled nodes.*classes 4, 9"):
        cut_tasks(labelled([4, 4, 9]))


def test_an_unlabelled_node_arrives_with_its_first_labelled_neighbour():
    y = [0] * 3 + [1] * 3 + [2] * 3 + [-1] * 3
    edges = [[9, 6, 8], [3, 9, 10]]
    stream = cut_tasks(labelled(y, edges=edges), Protocol(classes_per_task=1))
    assert stream.nodes.tolist() == [0, 1, 2, 11, 3, 4, 5, 9, 6, 7, 8, 10]
    assert [len(a.x) for a in stream] == [4, 4, 4]
    assert all((split.labels >= 0).all() for a in stream for split in splits(a))


def test_time_never_splits_a_moment():
    time = np.repeat([1.5, 2.5, 9.0], [10, 80, 10])
    stream = cut_tasks(labelled([0] * 100, time=time[::-1]), Protocol("time", time_tasks=4))
    assert [len(a.x) for a in stream] == [10, 80, 10]
    assert stream.nodes[:10].min() == 90
    assert "3 tasks instead of 4" in stream.notes[0]


def test_pubmed_by_year(data_root):
    pubmed = load_dataset(data_root / "pubmed")
    stream = cut_tasks(pubmed, Protocol("time"))
    years = pubmed.time[stream.nodes].split([a.x.shape[0] for a in stream])
    assert len(years) == 5
    largest_year = pubmed.time.bincount().max()
    assert all(abs(len(part) - pubmed.num_nodes / 5) < largest_year for part in years)
    assert all(years[i].max() < years[i + 1].min() for i in range(4))


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_normalizing_leaves_the_data_set_alone(kind):
    x = np.array([[1, 3], [0, 0], [-2, 2]], np.float32)
    dataset = Dataset("toy", kind(x), [[], []], [0, 0, 0])
    scaled = cut_tasks(dataset, Protocol(normalize_features=True))[0].x
    assert dense(scaled).tolist() == [[0.25, 0.75], [0, 0], [-0.5, 0.5]]
    np.testing.assert_array_equal(dense(dataset.x), x)


def test_direction_needs_both_the_protocol_and_the_data():
    directed = replace(GRAPH, directed=True)
    assert cut_tasks(directed, Protocol(directed=True)).directed
    assert not cut_tasks(directed).directed
    assert not cut_tasks(GRAPH, Protocol(directed=True)).directed


def test_more_tasks_than_a_byte_holds():
    stream = cut_tasks(generate(900, classes=300, features=1), Protocol(classes_per_task=1))
    assert stream[299].classes.tolist() == [299]
    assert stream[299].edge_index.max(dim=0).values.min() >= 897


@pytest.mark.parametrize(
    ("dataset", "protocol", "message"),
    [
        (labelled([0] * 5), {"scenario": "time"}, "has no times"),
        (labelled([0] * 4, time=[1, 1, 1, 2]), {"scenario": "time"}, "task 2 has no class"),
        (labelled([-1] * 5), {}, "has no labels"),
        (labelled([0] * 5), {"drop_leftover": True}, "do not fill one task"),
        (replace(GRAPH, x=torch.empty(350, 0)), {}, "no node features"),
        (GRAPH, {"edges": "evolvng"}, "did you mean 'evolving'"),
        (GRAPH, {"classes_per_task": 0}, "at least 1"),
    ],
)
def test_refuses(dataset, protocol, message):
    with pytest.raises(ValueError, match=message):
        cut_tasks(dataset, Protocol(**protocol))
