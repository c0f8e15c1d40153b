"""Layers and optimisers, written over the public ops."""
