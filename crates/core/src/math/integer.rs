//! Functions of `i64`.

use super::Real;

/// Integers below 2 to this power in magnitude have their remainder taken in floats.
const EXACT_BITS: u32 = 50;

/// Wraps. A negative exponent gives the integer part of the fraction, and 0 for a base of 0.
pub fn pow(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut power, mut square, mut bits) = (1_i64, base, exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(square);
        }
        (square, bits) = (square.wrapping_mul(square), bits >> 1);
    }
    power
}

/// Has the sign of the divisor, and is 0 where that is 0.
pub fn remainder(dividend: i64, divisor: i64) -> i64 {
    let rest = dividend.checked_rem(divisor).unwrap_or(0);
    if rest != 0 && (rest < 0) != (divisor < 0) { rest + divisor } else { rest }
}

/// As `remainder`, for integers that are held as the bits of 64-bit floats. See `is_hard_remainder`.
#[inline(always)]
pub fn remainder_in_floats<R: Real>(dividend: R, divisor: R) -> R {
    // Added to this, a small whole number stands in the low bits of the sum.
    let shift = dividend.lit(1.5 * 2_f64.powi(52));
    (super::remainder(dividend.add_bits(shift) - shift, divisor.add_bits(shift) - shift) + shift).sub_bits(shift)
}

/// Whether either is too large for `remainder_in_floats`.
#[inline(always)]
pub fn is_hard_remainder<R: Real>(dividend: R, divisor: R) -> R::Mask {
    let bound = dividend.with_bits(1 << EXACT_BITS);
    let excess = dividend.add_bits(bound).or(divisor.add_bits(bound)).shift_right(EXACT_BITS + 1);
    dividend.with_bits(0).sub_bits(excess).has_sign_bit()
}

/// The logical shift by `count` modulo 64.
#[inline(always)]
pub fn shift_right(bits: i64, count: i64) -> i64 {
    (bits.cast_unsigned() >> (count & 63)).cast_signed()
}

/// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). Word 0 is the low half.
#[inline(always)]
pub fn threefry(key: i64, counter: i64) -> i64 {
    const PARITY: u32 = 0x1BD1_1BDA;
    const EVEN: [u32; 4] = [13, 15, 26, 6];
    const ODD: [u32; 4] = [17, 29, 16, 24];

    #[inline(always)]
    fn inject([x0, x1]: [u32; 2], k0: u32, k1: u32, count: u32) -> [u32; 2] {
        [x0.wrapping_add(k0), x1.wrapping_add(k1).wrapping_add(count)]
    }

    #[inline(always)]
    fn mix([mut x0, mut x1]: [u32; 2], rotations: [u32; 4]) -> [u32; 2] {
        for rotation in rotations {
            x0 = x0.wrapping_add(x1);
            x1 = x1.rotate_left(rotation) ^ x0;
        }
        [x0, x1]
    }

    let (k0, k1) = (key as u32, (key >> 32) as u32);
    let k2 = k0 ^ k1 ^ PARITY;
    let x = inject([counter as u32, (counter >> 32) as u32], k0, k1, 0);
    let x = inject(mix(x, EVEN), k1, k2, 1);
    let x = inject(mix(x, ODD), k2, k0, 2);
    let x = inject(mix(x, EVEN), k0, k1, 3);
    let x = inject(mix(x, ODD), k1, k2, 4);
    let [low, high] = inject(mix(x, EVEN), k2, k0, 5);
    i64::from(high) << 32 | i64::from(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threefry_gives_the_known_answers_of_random123() {
        let answer = |key: u64, counter: u64| threefry(key.cast_signed(), counter.cast_signed()).cast_unsigned();
        assert_eq!(answer(0, 0), 0x99ba4efe_6b200159);
        assert_eq!(answer(u64::MAX, u64::MAX), 0xbb002be7_1cb996fc);
        assert_eq!(answer(0x03707344_13198a2e, 0x85a308d3_243f6a88), 0x483df7a0_c4923a9c);
    }

    #[test]
    fn powers_wrap_and_truncate() {
        assert_eq!([pow(3, 4), pow(0, 0), pow(2, 64), pow(-1, i64::MAX)], [81, 1, 0, -1]);
        assert_eq!([pow(2, -1), pow(1, -5), pow(-1, -5), pow(-1, i64::MIN), pow(0, -1)], [0, 1, -1, 1, 0]);
    }

    #[test]
    fn a_remainder_has_the_sign_of_the_divisor() {
        assert_eq!([remainder(-7, 3), remainder(7, -3), remainder(-6, 3), remainder(i64::MIN, -1)], [2, -2, 0, 0]);
    }
}
