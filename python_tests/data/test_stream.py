from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings, strategies as st
from published_files import dense, pairs

from cgl_ext.data import Dataset, Protocol, cut_tasks, generate, load_dataset

GRAPH = generate(nodes=350, classes=7, features=4, degree=6)
GRAPH = replace(GRAPH, task=np.arange(350) % 3)


def splits(arrival):
    return arrival.train, arrival.val, arrival.test


def labelled(y, **fields):
    edges = fields.pop("edges", [[], []])
    return Dataset("toy", np.ones((len(y), 2)), edges, y, **fields)


@settings(max_examples=60)
@given(
    protocol=st.builds(
        Protocol,
        scenario=st.sampled_from(["class", "task", "time", "given"]),
        edges=st.sampled_from(["evolving", "isolated", "full"]),
        classes_per_task=st.integers(1, 7),
        shuffle_classes=st.booleans(),
        drop_leftover=st.booleans(),
        first_task_classes=st.none() | st.integers(1, 7),
        class_order=st.lists(st.integers(0, 6), unique=True),
        join_leftover=st.booleans(),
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
            assert torch.equal(split.labels.unique(), arrival.classes) or not protocol.by_class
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
    stream = cut_tasks(GRAPH, Protocol(join_leftover=False))
    assert [a.classes.tolist() for a in stream] == [[0, 1], [2, 3], [4, 5], [6]]
    assert [s.labels.bincount().tolist() for s in splits(stream[0])] == [
        [30] * 2,
        [10] * 2,
        [10] * 2,
    ]
    assert torch.equal(stream[-1].x, stream[2:][1].x)
    assert stream.notes == []


@pytest.mark.parametrize(
    ("protocol", "classes"),
    [
        ({}, [[0, 1], [2, 3], [4, 5, 6]]),
        ({"classes_per_task": 5}, [[0, 1, 2, 3, 4], [5, 6]]),
        ({"first_task_classes": 3}, [[0, 1, 2], [3, 4], [5, 6]]),
        ({"first_task_classes": 4, "drop_leftover": True}, [[0, 1, 2, 3], [4, 5]]),
        ({"class_order": [4, 0, 2, 6, 5, 1, 3]}, [[0, 4], [2, 6], [1, 3, 5]]),
        ({"class_order": [6, 3, 5]}, [[3, 6], [0, 5], [1, 2, 4]]),
    ],
)
def test_the_classes_of_each_task(protocol, classes):
    assert [a.classes.tolist() for a in cut_tasks(GRAPH, Protocol(**protocol))] == classes


def test_class_order_goes_by_the_names_in_the_source():
    dataset = labelled([0, 1, 2] * 3, class_names=("1", "2", "cats"))
    stream = cut_tasks(dataset, Protocol(classes_per_task=1, class_order=("cats", 1, 2)))
    assert [a.classes.tolist() for a in stream] == [[2], [0], [1]]


def test_seed_k_takes_the_kth_given_split():
    part = np.random.default_rng(0).integers(4, size=(2, 350))
    dataset = replace(GRAPH, split=[part == role for role in range(3)])
    for seed in range(3):
        stream = cut_tasks(dataset, seed=seed)
        for role, found in enumerate(zip(*map(splits, stream), strict=True)):
            nodes = stream.nodes[torch.cat([split.nodes for split in found])]
            assert sorted(nodes.tolist()) == np.flatnonzero(part[seed % 2] == role).tolist()
    assert cut_tasks(replace(dataset, benchmark=True)).protocol.split == "random"
    assert "own split is not used" in cut_tasks(dataset, Protocol(split="random")).notes[0]


def test_given_tasks_may_share_their_classes():
    stream = cut_tasks(GRAPH, Protocol("given"))
    assert (stream.nodes % 3).tolist() == [0] * 117 + [1] * 117 + [2] * 116
    assert [len(a.classes) for a in stream] == [7] * 3


@pytest.mark.parametrize(
    ("protocol", "arriving"),
    [
        ({}, [[(0, 1)], [(0, 2), (2, 3), (3, 4)]]),
        ({"edges": "isolated"}, [[(0, 1)], [(3, 4)]]),
        ({"edge_times": False}, [[(0, 1), (0, 2)], [(2, 3), (3, 4)]]),
    ],
)
def test_an_edge_waits_for_its_own_time_and_for_its_ends(protocol, arriving):
    edges = {"edges": [[0, 0, 2, 3], [1, 2, 3, 4]], "edge_time": [1, 9, 1, 5]}
    dataset = labelled([0] * 6, time=[1, 1, 1, 5, 5, 5], **edges)
    stream = cut_tasks(dataset, Protocol("time", **protocol))
    assert [sorted(pairs(a.edge_index)) for a in stream] == arriving


def test_a_node_without_a_time_arrives_with_its_first_edge():
    dataset = labelled([0] * 6, edges=[[3, 4, 0, 1], [4, 5, 3, 0]], edge_time=[1, 1, 2, 2])
    assert cut_tasks(dataset, Protocol("time")).nodes.tolist() == [3, 4, 5, 0, 1, 2]


def test_nodes_without_features_get_a_column_each():
    stream = cut_tasks(replace(GRAPH, x=torch.empty(350, 0)), Protocol(edges="full"))
    np.testing.assert_array_equal(dense(stream[0].x), np.eye(350)[stream.nodes])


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
        (labelled([0] * 5), {"scenario": "given"}, "has no tasks"),
        (labelled([0] * 4, task=[0, 0, 0, -1]), {"scenario": "given"}, "node 3 .* no task"),
        (labelled([0] * 5), {"split": "given"}, "no split of its own"),
        (labelled([0] * 2, split=["train", "val"]), {}, "task 1 has no test node"),
        (GRAPH, {"class_order": [1, 7]}, "unknown class '7'"),
        (GRAPH, {"class_order": [1, 1]}, "class 1 twice"),
        (GRAPH, {"first_task_classes": 8}, "lower first_task_classes"),
        (GRAPH, {"edges": "evolvng"}, "did you mean 'evolving'"),
        (GRAPH, {"classes_per_task": 0}, "greater than 0"),
    ],
)
def test_refuses(dataset, protocol, message):
    with pytest.raises(ValueError, match=message):
        cut_tasks(dataset, Protocol(**protocol))
