"""What a project holds: its ported operators, their stages and their implementations."""
