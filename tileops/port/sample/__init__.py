"""A small GPU library in the idioms of TileOPs, for the demo and the tests to port."""

from pathlib import Path

LIBRARY = Path(__file__).parent / "library"
