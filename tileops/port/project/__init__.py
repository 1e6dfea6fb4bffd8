"""The project on disk: where planned ports meet the user's files."""

from tileops.port.project.store import Project, Written

__all__ = ["Project", "Written"]
