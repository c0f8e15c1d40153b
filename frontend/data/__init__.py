"""Datasets, queues and tensor arrays."""
