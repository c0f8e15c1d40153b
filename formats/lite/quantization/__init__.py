"""Turns a float function into one that computes in int8, by rewriting its graph."""
