"""PyTorch Geometric's layers on our kernels, with its constructors, calls and `state_dict` keys.

Nothing here imports PyG. docs/pyg.md says what the layers take, and where they differ.
"""

from cgl_ext.pyg.layers import GCNConv, GINConv, SAGEConv, SGConv
from cgl_ext.pyg.swap import accelerate

__all__ = ["GCNConv", "GINConv", "SAGEConv", "SGConv", "accelerate"]
