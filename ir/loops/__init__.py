"""The `loops` stage: a subset of MLIR's func, arith, math, scf, memref and vector dialects."""
