"""Mesh and particle simulations: whole trajectories, and the samples that a graph network trains on."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
