//! Money is a whole number inside; dollars are only for requests and replies.

/// Millionths of a US dollar.
pub type Micros = i64;

const PER_USD: f64 = 1e6;

pub fn from_usd(usd: f64) -> Micros {
    (usd * PER_USD).round() as Micros
}

pub fn to_usd(amount: Micros) -> f64 {
    amount as f64 / PER_USD
}
