"""The matrix route: products become cube launches, and what lies between them vector ones."""
