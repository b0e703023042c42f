"""Graphs that grow, and the rectangular pieces of them that a layer reads."""

from cgl_ext.graph.block import Block
from cgl_ext.graph.edge_list import EdgeList
from cgl_ext.graph.graph import Graph
from cgl_ext.graph.growing import GrowingGraph

__all__ = ["Block", "EdgeList", "Graph", "GrowingGraph"]
