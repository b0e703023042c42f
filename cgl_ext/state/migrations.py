"""States of earlier formats, converted in memory. The next save writes the present format."""

from typing import Any

import torch

from cgl_ext.state.folder import Manifest


def upgraded_manifest(manifest: Manifest) -> Manifest:
    """`manifest` with every key of the present format. `format` and `checksum` stay its own."""
    if manifest["format"] > 1:
        return manifest
    return manifest | {
        "removed": 0,
        "hashed": 0,
        "dtype": manifest["learner"]["training"]["dtype"],
        "files": manifest["files"] | {"texts": [], "removed": []},
    }


def upgraded_columns(manifest: Manifest, columns: Any) -> dict[str, Any]:
    """The content of the file of columns. Format 1 had only names, all of numbers."""
    return columns if manifest["format"] > 1 else {"features": columns, "schema": None}


def upgraded_model(manifest: Manifest, model: dict[str, Any]) -> dict[str, Any]:
    """The tree of what was learned, such that it predicts as it did."""
    if manifest["format"] > 1:
        return model
    weights = model["model"]
    if weights and "scaler.spread" in weights:
        # This is `analytic`, which then projected each column by one row: see RandomFeatures.
        model = model | {"model": weights | {"taps": torch.tensor(1)}}
    return model | {"encoding": None}  # Format 1 took the features as they were given.
