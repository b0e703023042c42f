"""The fused ops inside a PyTorch Geometric model: python examples/pyg_model.py"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GATConv

import cgl_ext as cgl


class Net(torch.nn.Module):
    """A GCN layer on the fused op, followed by PyG's attention layer."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(features, 64, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(64))
        self.attention = GATConv(64, classes)

    def forward(self, x: Tensor, graph: cgl.Graph, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        hidden = cgl.gcn_aggregate(self.linear(x), graph, bias=self.bias, activation="relu")
        return self.attention(hidden, edge_index), hidden


def main() -> float:
    torch.manual_seed(0)
    data = cgl.data.generate(nodes=1000, classes=4)
    graph = cgl.Graph.from_edge_index(data.edge_index, len(data.y))  # once, not at every step
    edge_index = graph.edge_index()
    train, test = torch.randperm(len(data.y)).chunk(2)
    model = Net(data.x.shape[1], 4)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        logits, hidden = model(data.x, graph, edge_index)
        # Keep the hidden states of labelled and unlabelled nodes alike.
        alike = cgl.mmd2(hidden[train], hidden[test])
        optimizer.zero_grad()
        (cross_entropy(logits[train], data.y[train]) + 0.1 * alike).backward()
        optimizer.step()
    accuracy = float((logits.argmax(1) == data.y)[test].float().mean())
    print(f"accuracy on unlabelled nodes: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
