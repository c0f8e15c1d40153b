"""Writing the `loops` stage as LLVM IR text."""
