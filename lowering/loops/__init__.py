"""From the `kernel` dialect to `loops`: vectors, tiles, threads and one workspace."""
