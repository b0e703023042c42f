"""Check a GCN's embeddings for drift, to learn without any label that a new class has arrived.

python examples/drift.py [DATA]    DATA is a data set's name or path; by default Cora is downloaded.
"""

import sys

import torch

import cgl_ext as cgl


def main(data: str = "cora") -> dict[float, float]:
    """Return the p-value for each share of a batch that comes from a class never seen."""
    graph = cgl.load_dataset(data)
    generator = torch.Generator().manual_seed(0)
    nodes = torch.randperm(graph.num_nodes, generator=generator)
    unseen = graph.y[nodes] == graph.y.max()
    train, reference, later = nodes[~unseen & (graph.y[nodes] >= 0)].tensor_split(3)
    learner = cgl.Learner("bare", epochs=50)
    learner.learn(graph.x, graph.edge_index, labels=(train, graph.y[train]))

    # The reference must be held out: a model embeds its own training nodes differently.
    usual, size, p_values = learner.embed(reference), min(len(later), 400), {}
    for share in (0.0, 0.05, 0.1, 0.2, 0.4):
        strangers = nodes[unseen][: round(share * size)]
        batch = learner.embed(torch.cat([strangers, later[: size - len(strangers)]]))
        statistic, p_values[share] = cgl.mmd_test(usual, batch, generator=generator)
        verdict = "drift" if p_values[share] < 0.01 else "no sign of drift"
        print(
            f"{len(strangers):3} of {size} nodes from the new class: "
            f"MMD² {statistic:.4f}, p = {p_values[share]:.3f}, {verdict}"
        )
    return p_values


if __name__ == "__main__":
    main(*sys.argv[1:])
