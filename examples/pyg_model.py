"""A model written for PyTorch Geometric, with one import changed: python examples/pyg_model.py"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import cgl_ext as cgl
from cgl_ext.pyg import GCNConv, SAGEConv  # These were torch_geometric.nn's.


class Net(torch.nn.Module):
    """Two layers that learn a weight for each edge, and drop a fifth of the edges at each step."""

    def __init__(self, classes: int, edges: int) -> None:
        super().__init__()
        self.first = GCNConv(-1, 64)
        self.second = SAGEConv(64, classes)
        self.edge_logits = torch.nn.Parameter(torch.zeros(edges))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        weight = self.edge_logits.sigmoid()
        if self.training:
            kept = torch.rand(len(weight)) > 0.2
            edge_index, weight = edge_index[:, kept], weight[kept]
        return self.second(self.first(x, edge_index, weight).relu(), edge_index)


def main() -> float:
    torch.manual_seed(0)
    data = cgl.data.generate(nodes=1000, classes=4)
    edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], dim=1)
    train, test = torch.randperm(len(data.y)).chunk(2)
    model = Net(4, edge_index.shape[1])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        cross_entropy(model(data.x, edge_index)[train], data.y[train]).backward()
        optimizer.step()
    predicted = model.eval()(data.x, edge_index).argmax(1)
    accuracy = float((predicted == data.y)[test].float().mean())
    print(f"accuracy on unlabelled nodes: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
