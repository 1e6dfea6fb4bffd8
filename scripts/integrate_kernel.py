"""Test the kernels that the conductor has delivered for an operator, and install them."""

from tileops.port.cli.integrate_kernel import main

if __name__ == "__main__":
    main(__file__)
