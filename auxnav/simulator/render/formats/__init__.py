"""Mesh file formats. Each is read into a glTF document, which is all that the renderer decodes."""
