"""A `Snapshot` to and from a folder. The format is described in docs/state.md."""
