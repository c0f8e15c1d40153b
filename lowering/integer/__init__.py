"""Matrix products and convolutions of 8-bit integers.

`products` finds them in plain integer code, and makes each a contraction with these attributes:

    dot       the dot product that `dense` uses, or "plain", or "depthwise" for that schedule
    fill      the byte that the padding holds
    group     how many adjacent columns read the same terms; `left_at` counts such groups

One for `dense` has its weights laid out by `tiles.packed`, from `right_at` on, and also:

    columns   how many columns there are
    tile      the other fields of `tiles.Tile`
    lift      128 or -128 if that is added to each left byte to change its signedness, or else 0
    aligned   whether the weights start at a multiple of four bytes
"""
