"""`python -m cgl_ext` is `cgl`."""

from cgl_ext.cli import main

if __name__ == "__main__":
    main()
