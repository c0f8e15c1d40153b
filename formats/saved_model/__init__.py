"""Saved models: a manifest, graphs as text, and weights as safetensors."""
