"""Keeps what a function reads from outside fresh, and what it changes there visible.

Traced code never holds a mutable object of the caller's. It holds traced arrays, constants and
stand-ins, and each thing that it reads through those becomes an input or a guard of the call.
"""
