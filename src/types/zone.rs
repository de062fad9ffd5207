//! Time zones: a connection's `TimeZone`, and the zone in `AT TIME ZONE`.

use std::fmt;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use super::calendar::{self, Civil, DAY, SECOND};
use crate::error;
use crate::error::{Error, Result};
use chrono_tz::OffsetComponents;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    Named(Tz),
    /// A zone without its summer time.
    Standard(Tz),
    /// Seconds east of Greenwich.
    Fixed(i32),
}

/// Minutes east, and the abbreviations that PostgreSQL reads as that.
#[rustfmt::skip]
const ABBREVIATIONS: &[(i32, &str)] = &[
    (-600, "HST TAHT"), (-570, "MART"), (-540, "AKST GAMT"), (-480, "AKDT PST"), (-420, "MST PDT"),
    (-360, "CST GALT MDT"), (-300, "ACT CDT COT EST PET"), (-240, "AMT AST BOT EDT"), (-210, "NFT NST"),
    (-180, "ADT BRA BRT CLST GFT PMST PYST UYT WGT"), (-150, "NDT"), (-120, "BRST FNT PMDT UYST WGST"),
    (-60, "AZOT EGT FNST"), (0, "AZOST EGST GMT UCT UT UTC WET Z ZULU"), (60, "BST CET MET MEZ WAT WETDST"),
    (120, "BDST CEST CETDST EET IST MEST MESZ METDST SAST"), (180, "EAT EEST EETDST FET IDT"), (210, "IRT"),
    (240, "MSD MUT RET SCT"), (270, "AFT"), (300, "MUST MVT PKT TFT TJT UZT"), (345, "NPT"),
    (360, "ALMT BDT BTT KGST PKST UZST XJT YEKST"), (390, "MMT"), (420, "ALMST CXT ICT WAST"),
    (480, "AWST BNT BORT CCT HKT MYT PHT WADT"), (525, "ACWST"), (540, "AWSST JAYT JST KST PWT ULAST WDT"),
    (570, "ACST CAST"), (600, "AEST CHUT DDUT KDT LIGT MPT PGT TRUT YAPT"), (630, "ACDT ACSST CADT LHST SADT"),
    (660, "AEDT AESST PONT VUT"), (720, "FJT GILT MHT NZST NZT TVT WAKT WFT"), (765, "CHAST"), (780, "FJST NZDT TOT"),
    (825, "CHADT"),
];

/// The abbreviations whose meaning has changed over time, and so follows a zone's.
#[rustfmt::skip]
const SHIFTING: &[(&str, &str)] = &[
    ("ART", "America/Argentina/Buenos_Aires"), ("ARST", "America/Argentina/Buenos_Aires"),
    ("CLT", "America/Santiago"), ("GYT", "America/Guyana"), ("PYT", "America/Asuncion"), ("VET", "America/Caracas"),
    ("DAVT", "Antarctica/Davis"), ("MAWT", "Antarctica/Mawson"), ("AMST", "Asia/Yerevan"), ("ANAST", "Asia/Anadyr"),
    ("ANAT", "Asia/Anadyr"), ("AZST", "Asia/Baku"), ("AZT", "Asia/Baku"), ("GEST", "Asia/Tbilisi"),
    ("GET", "Asia/Tbilisi"), ("IRKST", "Asia/Irkutsk"), ("IRKT", "Asia/Irkutsk"), ("KGT", "Asia/Bishkek"),
    ("KRAST", "Asia/Krasnoyarsk"), ("KRAT", "Asia/Krasnoyarsk"), ("LKT", "Asia/Colombo"), ("MAGST", "Asia/Magadan"),
    ("MAGT", "Asia/Magadan"), ("NOVST", "Asia/Novosibirsk"), ("NOVT", "Asia/Novosibirsk"), ("OMSST", "Asia/Omsk"),
    ("OMST", "Asia/Omsk"), ("PETST", "Asia/Kamchatka"), ("PETT", "Asia/Kamchatka"), ("SGT", "Asia/Singapore"),
    ("TMT", "Asia/Ashgabat"), ("ULAT", "Asia/Ulaanbaatar"), ("VLAST", "Asia/Vladivostok"),
    ("VLAT", "Asia/Vladivostok"), ("YAKST", "Asia/Yakutsk"), ("YAKT", "Asia/Yakutsk"), ("YEKT", "Asia/Yekaterinburg"),
    ("FKST", "Atlantic/Stanley"), ("FKT", "Atlantic/Stanley"), ("LHDT", "Australia/Lord_Howe"),
    ("VOLT", "Europe/Volgograd"), ("IOT", "Indian/Chagos"), ("CKT", "Pacific/Rarotonga"), ("EASST", "Pacific/Easter"),
    ("EAST", "Pacific/Easter"), ("KOST", "Pacific/Kosrae"), ("LINT", "Pacific/Kiritimati"), ("NUT", "Pacific/Niue"),
    ("TKT", "Pacific/Fakaofo"),
];

/// 2100-01-01, where chrono-tz's list of transitions ends.
const END_OF_RULES: i64 = 47_482 * DAY;

impl Zone {
    pub const UTC: Self = Self::Named(chrono_tz::UTC);

    /// Reads a zone as `SET TimeZone` does: an IANA name in any letter case, hours east (`-8`),
    /// or a POSIX offset, whose sign is the other way round (`UTC+3`, `GMT-05:30`, `+05:30`).
    pub fn parse(name: &str) -> Result<Self> {
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() < 168.0);
        let east = hours.map(|hours| Self::Fixed((hours * 3600.0) as i32));
        east.or_else(|| Self::named(name)).or_else(|| Self::posix(name)).ok_or_else(|| not_recognized(name))
    }

    /// Reads a zone as `AT TIME ZONE` does: an abbreviation (`PST`), an IANA name or a POSIX offset.
    pub fn parse_in_value(name: &str) -> Result<Self> {
        let is_it = |known: &str| known.eq_ignore_ascii_case(name);
        if is_it("MSK") {
            return Ok(Self::Standard(chrono_tz::Europe::Moscow));
        }
        let fixed = ABBREVIATIONS
            .iter()
            .find(|(_, all)| all.split(' ').any(is_it))
            .map(|(minutes, _)| Self::Fixed(minutes * 60));
        let full_name = SHIFTING.iter().find(|(known, _)| is_it(known)).map_or(name, |(_, zone)| zone);
        fixed.or_else(|| Self::named(full_name)).or_else(|| Self::posix(name)).ok_or_else(|| not_recognized(name))
    }

    fn named(name: &str) -> Option<Self> {
        let in_any_case = || TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(name));
        name.parse().ok().or_else(in_any_case).map(Self::Named)
    }

    fn posix(name: &str) -> Option<Self> {
        let west = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        let mut parts = west.strip_prefix(['+', '-']).unwrap_or(west).split(':');
        let mut seconds = 0;
        for ((unit, limit), part) in [(3600, 168), (60, 60), (1, 60)].into_iter().zip(&mut parts) {
            seconds += unit * i32::from(part.parse::<u8>().ok().filter(|number| *number < limit)?);
        }
        parts.next().is_none().then_some(Self::Fixed(if west.starts_with('-') { seconds } else { -seconds }))
    }

    /// Seconds east of Greenwich at an instant, given in microseconds since 1970.
    pub fn offset_at(self, instant: i64) -> i32 {
        match self {
            Self::Fixed(east) => east,
            Self::Named(Tz::UTC) => 0,
            Self::Named(zone) | Self::Standard(zone) => {
                let seconds = within_rules(instant).div_euclid(SECOND);
                let utc = DateTime::from_timestamp(seconds, 0).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
                let offset = zone.offset_from_utc_datetime(&utc.naive_utc());
                let summer = if let Self::Standard(_) = self { offset.dst_offset().num_seconds() as i32 } else { 0 };
                offset.fix().local_minus_utc() - summer
            }
        }
    }

    /// The wall-clock time at an instant. Infinities stay as they are.
    pub fn to_local(self, instant: i64) -> i64 {
        shift(instant, self.offset_at(instant))
    }

    /// The instant of a wall-clock time, with PostgreSQL's choices in gaps and repeated hours:
    /// the offset from before a gap, and the later of two equal hours.
    pub fn to_instant(self, local: i64) -> i64 {
        if let Self::Standard(zone) = self {
            return shift(local, -self.offset_at(Self::Named(zone).to_instant(local)));
        }
        let after = self.offset_at(local.saturating_add(DAY));
        let holds = self.offset_at(shift(local, -after)) == after;
        shift(local, -if holds { after } else { self.offset_at(local.saturating_sub(DAY)) })
    }
}

/// Moves a finite time by some seconds. It stays finite, and an infinity stays as it is.
pub(super) fn shift(micros: i64, seconds: i32) -> i64 {
    match micros {
        i64::MIN | i64::MAX => micros,
        _ => micros.saturating_add(i64::from(seconds) * SECOND).clamp(i64::MIN + 1, i64::MAX - 1),
    }
}

/// Maps an instant into the years that chrono-tz lists. The last rules go on for ever, so a later instant takes the
/// offset of the same date and weekday in one of the last 28 years that are listed.
fn within_rules(instant: i64) -> i64 {
    if instant < END_OF_RULES {
        return instant;
    }
    let days = instant / DAY;
    let date = Civil::from_days(days);
    let twin = (2072..2100).filter_map(|year| Civil { year, ..date }.to_days()).find(|twin| (days - twin) % 7 == 0);
    twin.map_or(instant, |twin| twin * DAY + instant % DAY)
}

fn not_recognized(name: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized")
        .suggest(name, TZ_VARIANTS.iter().map(|zone| zone.name()))
}

/// As `SHOW TimeZone` prints it, which `parse` reads back.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Named(zone) | Self::Standard(zone) => f.write_str(zone.name()),
            Self::Fixed(east) => {
                let mut offset = Vec::new();
                calendar::write_offset(east, &mut offset);
                let offset = String::from_utf8_lossy(&offset);
                write!(f, "<{offset}>{}{}", if east < 0 { '+' } else { '-' }, &offset[1..])
            }
        }
    }
}
