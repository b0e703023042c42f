"""Graph layers on `gcn_aggregate`, and the backbones that a `Learner` trains."""

from cgl_ext.nn.adapter import Adapter
from cgl_ext.nn.backbone import Backbone, Outputs, split_hidden
from cgl_ext.nn.conv import Dense, GCNConv, GINConv, SAGEConv
from cgl_ext.nn.field import Field, View
from cgl_ext.nn.models import BACKBONES, GCN, GIN, SAGE, SGC

__all__ = [
    "BACKBONES",
    "GCN",
    "GIN",
    "SAGE",
    "SGC",
    "Adapter",
    "Backbone",
    "Dense",
    "Field",
    "GCNConv",
    "GINConv",
    "Outputs",
    "SAGEConv",
    "View",
    "split_hidden",
]
