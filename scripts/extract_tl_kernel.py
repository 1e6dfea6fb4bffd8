"""Extract an operator's TileLang kernels into one self-contained file."""

from tileops.port.cli.extract import command

if __name__ == "__main__":
    command()
