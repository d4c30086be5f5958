use std::fmt;

const SEQUENCE_BITS: u32 = 50;

/// `partition << 50 | sequence`. Stock clients see it as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u64);

impl MessageId {
    #[inline]
    pub fn new(partition: u32, sequence: u64) -> Self {
        Self(u64::from(partition) << SEQUENCE_BITS | sequence)
    }

    /// The number that the fork calls the internal id.
    #[inline]
    pub fn to_number(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn from_number(number: u64) -> Self {
        Self(number)
    }

    #[inline]
    pub fn partition(self) -> u32 {
        (self.0 >> SEQUENCE_BITS) as u32
    }

    #[inline]
    pub fn sequence(self) -> u64 {
        self.0 & ((1 << SEQUENCE_BITS) - 1)
    }

    #[inline]
    pub fn to_hex(self) -> [u8; 16] {
        std::array::from_fn(|i| b"0123456789abcdef"[(self.0 >> (60 - 4 * i)) as usize & 15])
    }

    #[inline]
    pub fn from_hex(hex: &[u8; 16]) -> Option<Self> {
        // Decoding any byte and checking afterwards needs no branch per digit.
        let nibble = |digit: u8| u64::from(((digit & 15) + 9 * (digit >> 6)) & 15);
        let id = Self(hex.iter().fold(0, |id, &digit| id << 4 | nibble(digit)));
        hex.iter()
            .fold(true, |all, digit| all & matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
            .then_some(id)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_its_hex_form() {
        let id = MessageId::new(3, 0xab_cdef_0189);
        assert_eq!(&id.to_hex(), b"000c00abcdef0189");
        assert_eq!(MessageId::from_hex(&id.to_hex()), Some(id));
        assert_eq!((id.partition(), id.sequence()), (3, 0xab_cdef_0189));
        assert_eq!(MessageId::from_hex(b"000c00abcdef018g"), None);
    }
}
