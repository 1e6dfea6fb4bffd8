"""An estimate of a launch's time: `work` says what it asks of a chip, and `model` prices that."""
