"""Getting the engine's runtime: torch and the other large libraries, which no installer carries.

`choice`, `pins`, `sources` and `fetching` also serve the bootstrap, so they import only the standard library and pip.
"""
