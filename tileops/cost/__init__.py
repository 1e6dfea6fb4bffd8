"""A launch's estimated time: `model` prices its `work` at a chip's `speeds`."""
