"""The `graph` dialect: pure primitives on immutable tensors, with branches, loops and effects."""
