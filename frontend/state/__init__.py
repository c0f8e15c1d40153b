"""State that outlives a call: variables, the objects that hold them, and random numbers."""
