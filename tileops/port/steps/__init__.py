"""Steps S1 to S7: each adds one kind of file to an operator's port."""
