//! Lengths of time as options, settings and the config give them.

use std::time::Duration;

/// Reads `90s`, `1.5 hours` or `1h 30m`, in any letter case, so `1M` is a minute. A bare number counts in `unit`, and
/// without one only `0` may be bare.
pub fn parse_duration(text: &str, unit: Option<Duration>) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    match (text.parse::<f64>(), unit) {
        (Ok(count), Some(unit)) => Duration::try_from_secs_f64(count * unit.as_secs_f64()).ok(),
        _ => humantime::parse_duration(&text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_does_not_change_a_unit() {
        for text in ["1M", "1m", " 1 MIN ", "60S", "0.5m 30s", "60000MS"] {
            assert_eq!(parse_duration(text, None), Some(Duration::from_secs(60)), "{text}");
        }
    }

    #[test]
    fn a_bare_number_needs_a_unit() {
        assert_eq!(parse_duration("1.5", Some(Duration::from_secs(2))), Some(Duration::from_secs(3)));
        assert_eq!(parse_duration("0", None), Some(Duration::ZERO));
        for text in ["5", "-1", "-1s", "nan", "", "soon"] {
            assert_eq!(parse_duration(text, None), None, "{text}");
        }
        assert_eq!(parse_duration("-1", Some(Duration::from_secs(1))), None);
    }
}
