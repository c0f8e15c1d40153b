"""The colours of kernels, as a fill and a border. Neighbours in the list are far apart in hue."""

KERNEL_COLOURS = (
    ("#d6e6ff", "#4a7fd6"),
    ("#ffe3c4", "#d9822b"),
    ("#d2f2d9", "#3d9a56"),
    ("#f7d6ec", "#c2529b"),
    ("#fbf1bb", "#ad951a"),
    ("#e2dafc", "#7a62d1"),
    ("#cbf0f0", "#2b9a9e"),
    ("#ffd8d4", "#d65a4f"),
    ("#e4f1c2", "#7a9a24"),
    ("#ecdfd2", "#9c7248"),
)
