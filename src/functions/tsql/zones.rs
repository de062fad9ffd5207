//! Windows' names of time zones, which `AT TIME ZONE` takes in T-SQL. They map to IANA's as in Unicode's CLDR.

use crate::error;
use crate::error::Result;
use crate::types::Zone;

/// In lower case, and without the words "standard time".
#[rustfmt::skip]
const ZONES: &[(&str, &str)] = &[
    ("afghanistan", "Asia/Kabul"), ("alaskan", "America/Anchorage"), ("aleutian", "America/Adak"),
    ("arab", "Asia/Riyadh"), ("arabian", "Asia/Dubai"), ("arabic", "Asia/Baghdad"),
    ("argentina", "America/Argentina/Buenos_Aires"), ("atlantic", "America/Halifax"),
    ("aus central", "Australia/Darwin"), ("aus eastern", "Australia/Sydney"), ("azerbaijan", "Asia/Baku"),
    ("azores", "Atlantic/Azores"), ("bahia", "America/Bahia"), ("bangladesh", "Asia/Dhaka"),
    ("belarus", "Europe/Minsk"), ("canada central", "America/Regina"), ("cape verde", "Atlantic/Cape_Verde"),
    ("caucasus", "Asia/Yerevan"), ("cen. australia", "Australia/Adelaide"),
    ("central (mexico)", "America/Mexico_City"), ("central america", "America/Guatemala"),
    ("central", "America/Chicago"), ("central asia", "Asia/Bishkek"), ("central brazilian", "America/Cuiaba"),
    ("central europe", "Europe/Budapest"), ("central european", "Europe/Warsaw"),
    ("central pacific", "Pacific/Guadalcanal"), ("china", "Asia/Shanghai"), ("cuba", "America/Havana"),
    ("dateline", "Etc/GMT+12"), ("e. africa", "Africa/Nairobi"), ("e. australia", "Australia/Brisbane"),
    ("e. europe", "Europe/Chisinau"), ("e. south america", "America/Sao_Paulo"),
    ("eastern (mexico)", "America/Cancun"), ("eastern", "America/New_York"), ("egypt", "Africa/Cairo"),
    ("ekaterinburg", "Asia/Yekaterinburg"), ("fiji", "Pacific/Fiji"), ("fle", "Europe/Kyiv"),
    ("georgian", "Asia/Tbilisi"), ("gmt", "Europe/London"), ("greenland", "America/Nuuk"),
    ("greenwich", "Atlantic/Reykjavik"), ("gtb", "Europe/Bucharest"), ("haiti", "America/Port-au-Prince"),
    ("hawaiian", "Pacific/Honolulu"), ("india", "Asia/Kolkata"), ("iran", "Asia/Tehran"),
    ("israel", "Asia/Jerusalem"), ("jordan", "Asia/Amman"), ("kaliningrad", "Europe/Kaliningrad"),
    ("korea", "Asia/Seoul"), ("libya", "Africa/Tripoli"), ("magadan", "Asia/Magadan"),
    ("mauritius", "Indian/Mauritius"), ("middle east", "Asia/Beirut"), ("montevideo", "America/Montevideo"),
    ("morocco", "Africa/Casablanca"), ("mountain (mexico)", "America/Mazatlan"), ("mountain", "America/Denver"),
    ("myanmar", "Asia/Yangon"), ("n. central asia", "Asia/Novosibirsk"), ("namibia", "Africa/Windhoek"),
    ("nepal", "Asia/Kathmandu"), ("new zealand", "Pacific/Auckland"), ("newfoundland", "America/St_Johns"),
    ("north asia", "Asia/Krasnoyarsk"), ("north asia east", "Asia/Irkutsk"), ("pacific (mexico)", "America/Tijuana"),
    ("pacific", "America/Los_Angeles"), ("pacific sa", "America/Santiago"), ("pakistan", "Asia/Karachi"),
    ("paraguay", "America/Asuncion"), ("romance", "Europe/Paris"), ("russian", "Europe/Moscow"),
    ("sa eastern", "America/Cayenne"), ("sa pacific", "America/Bogota"), ("sa western", "America/La_Paz"),
    ("samoa", "Pacific/Apia"), ("se asia", "Asia/Bangkok"), ("singapore", "Asia/Singapore"),
    ("south africa", "Africa/Johannesburg"), ("sri lanka", "Asia/Colombo"), ("syria", "Asia/Damascus"),
    ("taipei", "Asia/Taipei"), ("tasmania", "Australia/Hobart"), ("tokyo", "Asia/Tokyo"),
    ("tonga", "Pacific/Tongatapu"), ("turkey", "Europe/Istanbul"), ("ulaanbaatar", "Asia/Ulaanbaatar"),
    ("us eastern", "America/Indiana/Indianapolis"), ("us mountain", "America/Phoenix"),
    ("venezuela", "America/Caracas"), ("vladivostok", "Asia/Vladivostok"), ("w. australia", "Australia/Perth"),
    ("w. central africa", "Africa/Lagos"), ("w. europe", "Europe/Berlin"), ("west asia", "Asia/Tashkent"),
    ("west pacific", "Pacific/Port_Moresby"), ("yakutsk", "Asia/Yakutsk"), ("yukon", "America/Whitehorse"),
];

/// Finds a zone by Windows' name or by IANA's.
pub fn named(name: &str) -> Result<Zone> {
    let lower = name.to_lowercase();
    let short = lower.replacen(" standard time", "", 1);
    let known = ZONES.iter().find(|(own, _)| *own == short && short != lower).map(|(_, iana)| *iana);
    // Windows has `UTC-11` too, where PostgreSQL would read the sign the other way.
    let iana = known.or((name.contains('/') || lower == "utc").then_some(name));
    iana.map(Zone::parse)
        .unwrap_or_else(|| Err(error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" is not recognized")))
}
