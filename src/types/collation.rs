//! SQL Server's collations, by what they are blind to.
//!
//! Two texts are equal if their *keys* are: the text without its trailing spaces, composed, and with case or accents
//! folded away. Unequal texts are in the order of Unicode's root collation, whatever language the name has.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::LazyLock;

use icu_collator::CollatorBorrowed;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::error;
use crate::error::Result;

/// The name in plans of [`Collation::key`]. Its arguments are a text and a [`Collation::number`].
pub const COLLATION_KEY: &str = "collation key";

/// PostgreSQL's names for comparing by code point.
const EXACT_NAMES: [&str; 6] = ["c", "posix", "default", "ucs_basic", "c.utf-8", "c.utf8"];

static ROOT: LazyLock<Option<CollatorBorrowed<'static>>> =
    LazyLock::new(|| CollatorBorrowed::try_new(Default::default(), Default::default()).ok());

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Collation {
    /// Blind to case, but not to accents.
    #[default]
    CiAs,
    CiAi,
    CsAs,
    CsAi,
    /// By code point, but blind to trailing spaces as all of SQL Server's are.
    Binary,
    /// By code point, as in PostgreSQL.
    Exact,
}

impl Collation {
    const ALL: [Self; 6] = [Self::CiAs, Self::CiAi, Self::CsAs, Self::CsAi, Self::Binary, Self::Exact];

    /// Reads a name such as `Latin1_General_100_CI_AS`.
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        let has = |flag: &str| lower.split('_').skip(1).any(|word| word == flag);
        Ok(match (has("ci"), has("cs"), has("ai")) {
            _ if EXACT_NAMES.contains(&lower.as_str()) => Self::Exact,
            _ if matches!(lower.as_str(), "database_default" | "catalog_default") => Self::default(),
            _ if has("bin") || has("bin2") => Self::Binary,
            (true, false, false) => Self::CiAs,
            (true, false, true) => Self::CiAi,
            (false, true, false) => Self::CsAs,
            (false, true, true) => Self::CsAi,
            _ => {
                return Err(error!(UNDEFINED_OBJECT, "collation {name} does not exist")
                    .hint("There are \"C\", and SQL Server's such as Latin1_General_CI_AS."));
            }
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::CiAs => "SQL_Latin1_General_CP1_CI_AS",
            Self::CiAi => "SQL_Latin1_General_CP1_CI_AI",
            Self::CsAs => "SQL_Latin1_General_CP1_CS_AS",
            Self::CsAi => "Latin1_General_CS_AI",
            Self::Binary => "Latin1_General_BIN2",
            Self::Exact => "C",
        }
    }

    /// The collation as an argument in a plan.
    pub fn number(self) -> i32 {
        self as i32
    }

    pub fn numbered(number: i32) -> Self {
        Self::ALL.into_iter().find(|collation| collation.number() == number).unwrap_or_default()
    }

    pub fn is_case_blind(self) -> bool {
        matches!(self, Self::CiAs | Self::CiAi)
    }

    pub fn is_accent_blind(self) -> bool {
        matches!(self, Self::CiAi | Self::CsAi)
    }

    pub fn is_by_code_point(self) -> bool {
        matches!(self, Self::Binary | Self::Exact)
    }

    /// The one character that stands for all that are equal to this one.
    pub fn fold(self, mut c: char) -> char {
        if self.is_accent_blind() && !c.is_ascii() {
            c = without_accent(c);
        }
        match c {
            _ if !self.is_case_blind() => c,
            _ if c.is_ascii() => c.to_ascii_lowercase(),
            'ς' => 'σ',
            _ => Some(c.to_lowercase()).filter(|lower| lower.len() == 1).and_then(|mut it| it.next()).unwrap_or(c),
        }
    }

    /// The one text that stands for all that are equal to this one.
    pub fn key(self, text: &str) -> Cow<'_, str> {
        let trimmed = text.trim_end_matches(' ');
        match self {
            Self::Exact => text.into(),
            Self::Binary => trimmed.into(),
            _ if !trimmed.is_ascii() => {
                let kept = trimmed.nfc().filter(|c| !(self.is_accent_blind() && is_accent(*c)));
                kept.map(|c| self.fold(c)).collect::<String>().into()
            }
            _ if self.is_case_blind() && trimmed.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                trimmed.to_ascii_lowercase().into()
            }
            _ => trimmed.into(),
        }
    }

    /// Bytes that order as the text does, and are equal where its key is.
    pub fn sort_key(self, text: &str) -> Vec<u8> {
        let (key, mut bytes) = (self.key(text), Vec::new());
        if let Some(root) = ROOT.as_ref().filter(|_| !self.is_by_code_point()) {
            let Ok(()) = root.write_sort_key_to(&key, &mut bytes);
            bytes.push(0);
        }
        bytes.extend(key.bytes());
        bytes
    }

    pub fn compare_characters(self, left: char, right: char) -> Ordering {
        let (left, right) = (self.fold(left), self.fold(right));
        let by_root =
            |root: &CollatorBorrowed| root.compare(left.encode_utf8(&mut [0; 4]), right.encode_utf8(&mut [0; 4]));
        ROOT.as_ref().filter(|_| !self.is_by_code_point()).map_or(Ordering::Equal, by_root).then(left.cmp(&right))
    }
}

fn is_accent(c: char) -> bool {
    c <= '\u{36f}' && is_combining_mark(c)
}

fn without_accent(c: char) -> char {
    const STROKED: [(char, char); 6] = [('ø', 'o'), ('Ø', 'O'), ('đ', 'd'), ('Đ', 'D'), ('ł', 'l'), ('Ł', 'L')];
    let mut parts = std::iter::once(c).nfd();
    match (STROKED.iter().find(|(stroked, _)| *stroked == c), parts.next()) {
        (Some((_, plain)), _) => *plain,
        (None, Some(base)) if parts.all(is_accent) => base,
        _ => c,
    }
}
