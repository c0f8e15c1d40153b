"""From loops to machine code, and the ways to call it."""
