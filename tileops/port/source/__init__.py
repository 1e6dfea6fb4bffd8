"""A GPU library, indexed as text. Nothing here imports or runs it."""
