"""What JIT code finds around it: threads, memory and a way back into Python."""
