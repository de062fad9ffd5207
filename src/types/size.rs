//! Sizes in bytes, as people type them.

/// Reads bytes, or a number with a unit, of at least 1kB. As in PostgreSQL, each unit is 1,024 of the one before.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (bytes >= 1024.0).then_some(bytes as usize)
}
