"""From the `graph` dialect to `kernel`: fusion, and values put in buffers."""
