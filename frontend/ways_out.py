"""What to do about each kind of mistake that NumPy reports too.

NumPy words some of these messages and we word the others, while tracing or at run time. All of them
get their advice here, by a phrase that they contain. The first phrase that is found decides.
"""

_WAYS_OUT = {
    "not aligned": "Transpose or reshape an operand, so that the summed axes have the same size.",
    "broadcast": "Counting from the last axis, sizes must be equal or 1.",
    "cannot reshape": "Keep the number of elements, or write -1 for a size to work out.",
    "equal division": "Use np.array_split, or give the positions to split at.",
    "squeeze out": "Name only axes of size 1, or index the axis instead.",
    "out of bounds for array of dimension": "Axes count from 0, or backwards from -1.",
    "out of bounds for axis": "Check the index, or bring it into range with np.clip or %.",
    "too many indices": "Drop an index, or add an axis to the array with None.",
    "boolean index": "Give the mask the shape of the axes that it covers.",
    "concatenat": "Pad, slice or reshape the arrays so that their other axes agree.",
    "must have the same shape": "Pad, slice or reshape the arrays to one shape.",
    "axes don't match": "Name each axis exactly once.",
    "subscripts": "Write one letter for each axis, or ... for those that are left.",
    "no identity": "Pass initial=, or make sure that the axis is not empty.",
    "empty sequence": "Make sure that the axis is not empty.",
    "interpreted as an integer": "Convert it with int().",
    "negative integer powers": "Convert the base to a float first.",
    "negative dimensions": "Check the size, or bound it with max(size, 0).",
    "out of bounds for": "Give the array a wider dtype.",
    "is different from": "Slice, pad or reshape one of the arrays so that the sizes agree.",
}


def way_out_for(cause: str) -> str:
    return next((way_out for phrase, way_out in _WAYS_OUT.items() if phrase in cause), "")
