"""Renderers of synthetic glasses, face masks and reflections."""
