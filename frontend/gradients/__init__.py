"""`gk.grad`, `gk.GradientTape` and `gk.custom_gradient`, over the graph's reverse mode."""
