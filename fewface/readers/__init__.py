"""Folders, tables, photos and video, read into Faces."""

from fewface.readers.read import read_faces

__all__ = ["read_faces"]
