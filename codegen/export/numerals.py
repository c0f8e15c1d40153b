"""Routines that write numbers as `ir.formatting` does, with no C library and no float arithmetic.

Each takes an outlet: the words that collect text until it is handed to the context's callback.
"""

from __future__ import annotations

from graphkiln.codegen.runtime.builder import Operand, Routine, Word

_CONTEXT, _LENGTH, _TEXT = range(3)
_TEXT_WORDS = 16

# How a float is written: like printf's %g, or with the fewest digits, and then perhaps with ".0".
GENERAL, SHORTEST, PYTHON = range(3)

# Of 32 bits each, which is enough for a float64 times any power of 5 or 2 that it needs.
_LIMBS = 28


def open_outlet(r: Routine, context: Word) -> Word:
    outlet = r.array(_TEXT + _TEXT_WORDS)
    outlet[_CONTEXT], outlet[_LENGTH] = context, 0
    return outlet


def _append(r: Routine, outlet: Word, byte: Operand) -> None:
    place = outlet.at(_TEXT).pointer(outlet[_LENGTH], "i8")
    r.do(f"store i8 {r.let(f'trunc i64 {byte} to i8')}, ptr {place}")


def flush(r: Routine, outlet: Word) -> None:
    """The context starts with the callback, and the pointer that it wants back."""
    r.give_if(outlet[_LENGTH].equals(0))
    _append(r, outlet, 0)
    callback, user = (r.let(f"load ptr, ptr {outlet[_CONTEXT].pointer(n, 'ptr')}") for n in (0, 1))
    r.do(f"call void {callback}(ptr {user}, ptr {outlet.pointer(_TEXT)})")
    outlet[_LENGTH] = 0


def put(r: Routine, outlet: Word, byte: Word) -> None:
    # A piece ends before a character of UTF-8, which takes up to four bytes, and not within it.
    starts_character = (byte & 0xC0).differs(0x80)
    room = starts_character.choose(8 * _TEXT_WORDS - 4, 8 * _TEXT_WORDS - 1)
    with r.when(outlet[_LENGTH] >= room):
        r.call(flush, outlet)
    _append(r, outlet, byte)
    outlet[_LENGTH] += 1


def put_letters(r: Routine, outlet: Word, letters: Word) -> None:
    rest = r.variable(letters)
    with r.loop() as loop:
        loop.leave_if(rest.equals(0))
        r.call(put, outlet, rest & 0xFF)
        rest.set(rest >> 8)


def letters(text: str) -> int:
    """A few ASCII characters as one word, for `put_letters`."""
    return int.from_bytes(text.encode("ascii"), "little")


def power_of_ten(r: Routine, exponent: Word) -> Word:
    power = r.variable(1)
    with r.count(exponent):
        power.set(power * 10)
    return power


def put_unsigned(r: Routine, outlet: Word, number: Word) -> None:
    unit = r.variable(1)
    with r.loop() as loop:
        loop.leave_if((number // unit // 10).equals(0))
        unit.set(unit * 10)
    with r.loop() as loop:
        r.call(put, outlet, number // unit % 10 + ord("0"))
        unit.set(unit // 10)
        loop.leave_if(unit.equals(0))


def put_signed(r: Routine, outlet: Word, number: Word) -> None:
    with r.when(number < 0):
        r.call(put, outlet, ord("-"))
    r.call(put_unsigned, outlet, (number < 0).choose(number * -1, number))


def rescale(r: Routine, limbs: Word, base: Word, exponent: Word) -> Word:
    """Multiply a long number by `base ** exponent`. Gives 1 if that drops a fraction."""
    left, dropped = r.variable((exponent < 0).choose(exponent * -1, exponent)), r.variable(0)
    with r.loop() as steps:
        steps.leave_if(left.equals(0))
        factor, carry = r.variable(1), r.variable(0)
        with r.loop() as gathering:
            gathering.leave_if(left.equals(0) | (factor >= 1 << 28))
            factor.set(factor * base)
            left.set(left - 1)
        with r.when(exponent > 0), r.count(_LIMBS) as number:
            total = limbs[number] * factor + carry
            limbs[number] = total & 0xFFFFFFFF
            carry.set(total >> 32)
        with r.when(exponent < 0), r.count(_LIMBS) as number:
            place = number * -1 + (_LIMBS - 1)
            total = carry << 32 | limbs[place]
            with r.when(total.differs(0)):
                limbs[place] = total // factor
                carry.set(total % factor)
        dropped.set(carry.differs(0).choose(1, dropped))
    return dropped


def halves(r: Routine, mantissa: Word, twos: Word, tens: Word) -> Word:
    """Twice the whole part of `mantissa * 2**twos / 10**tens`, plus 1 if it has a fraction."""
    limbs, dropped = r.array(_LIMBS), r.variable(0)
    with r.count(_LIMBS) as number:
        limbs[number] = 0
    limbs[0], limbs[1] = mantissa & 0xFFFFFFFF, mantissa >> 32
    for growing in (True, False):
        for base, exponent in ((5, tens * -1), (2, twos - tens)):
            with r.when(exponent > 0 if growing else exponent < 0):
                dropped.set(r.call(rescale, limbs, base, exponent) | dropped)
    return (limbs[1] << 32 | limbs[0]) << 1 | dropped


def put_decimal(
    r: Routine, outlet: Word, digits: Word, tens: Word, widest: Word, style: Word
) -> None:
    """Write `digits * 10**tens`, with an exponent if it is tiny or `10**widest` or more."""
    number, last, length = r.variable(digits), r.variable(tens), r.variable(1)
    with r.loop() as loop:
        loop.leave_if(number.equals(0) | (number % 10).differs(0))
        number.set(number // 10)
        last.set(last + 1)
    with r.loop() as loop:
        loop.leave_if(number < r.call(power_of_ten, length))
        length.set(length + 1)
    first = last + length - 1
    scientific = (first < -4) | (first >= widest)
    # Places count from the units, to the left.
    shift = scientific.choose(first, 0)
    lowest = (last - shift).min((style.equals(PYTHON) & ~scientific).choose(-1, 0))
    place = r.variable((first - shift > 0).choose(first - shift, 0))
    with r.loop() as loop:
        with r.when(place.equals(-1)):
            r.call(put, outlet, ord("."))
        position = place + shift - last
        is_digit = (position >= 0) & (position < length)
        digit = number // r.call(power_of_ten, is_digit.choose(position, 0)) % 10
        r.call(put, outlet, is_digit.choose(digit, 0) + ord("0"))
        place.set(place - 1)
        loop.leave_if(place < lowest)
    with r.when(scientific):
        r.call(put_letters, outlet, (first < 0).choose(letters("e-"), letters("e+")))
        size = (first < 0).choose(first * -1, first)
        with r.when(size < 10):
            r.call(put, outlet, ord("0"))
        r.call(put_unsigned, outlet, size)


def put_float(r: Routine, outlet: Word, bits: Word, width: Word, style: Word) -> None:
    """Write the float of `width` bits. Those above them in `bits` repeat its sign."""
    one = Word(r, "1")
    stored = width.equals(64).choose(52, width.equals(32).choose(23, 10))
    top = (one << width - stored - 1) - 1
    field, fraction = bits >> stored & top, bits & (one << stored) - 1
    with r.when(field.equals(top) & fraction.differs(0)):
        r.give(r.call(put_letters, outlet, letters("nan")))
    with r.when(bits < 0):
        r.call(put, outlet, ord("-"))
    with r.when(field.equals(top)):
        r.give(r.call(put_letters, outlet, letters("inf")))
    with r.when((field | fraction).equals(0)):
        r.give(r.call(put_decimal, outlet, 0, 0, 1, style))
    mantissa = r.variable(field.equals(0).choose(fraction, fraction | one << stored))
    twos = r.variable(field.equals(0).choose(1, field) - (top >> 1) - stored)

    # The text must tell the number from its neighbours as a float32, or else as a float64.
    is_wide = width.equals(64) | style.differs(GENERAL)
    leading, least = is_wide.choose(1 << 52, 1 << 23), is_wide.choose(-1074, -149)
    with r.loop() as loop:
        loop.leave_if((mantissa >= leading) | twos.equals(least))
        mantissa.set(mantissa << 1)
        twos.set(twos - 1)
    magnitude = r.variable(twos)
    with r.loop() as loop:
        loop.leave_if((mantissa >> magnitude - twos).equals(1))
        magnitude.set(magnitude + 1)
    # With 78913 / 2**18 for log10(2), this leaves 18 or 19 digits.
    tens = (magnitude * 78913 >> 18) - 17
    gap_below = (mantissa.equals(leading) & twos.differs(least)).choose(1, 2)
    low, exact, high = (
        r.call(halves, mantissa * 4 + offset, twos - 2, tens) for offset in (gap_below * -1, 0, 2)
    )
    # Text that lies midway between two floats is read as the even one.
    low, high = low + (mantissa & 1), high - (mantissa & 1)
    length, most = (exact >= 2 * 10**18).choose(19, 18), is_wide.choose(17, 9)
    count = r.variable(style.equals(GENERAL).choose(is_wide.choose(15, 6), 1))
    with r.loop():
        unit = r.call(power_of_ten, length - count) * 2
        nearest = (exact + (unit >> 1) - 1 + (exact // unit & 1)) // unit
        digits = (style.differs(GENERAL) & (nearest * unit < low)).choose(nearest + 1, nearest)
        with r.when((digits * unit >= low) & (digits * unit <= high) | count.equals(most)):
            widest = style.equals(GENERAL).choose(count, 16)
            r.give(r.call(put_decimal, outlet, digits, tens + length - count, widest, style))
        count.set(style.equals(GENERAL).choose(most, count + 1))
