"""Where downloads and parsed tables are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`CGL_CACHE`, or this user's cache folder."""
    import pooch

    return Path(os.environ.get("CGL_CACHE") or pooch.os_cache("cgl_ext")).expanduser()
