//! `LIKE` patterns, parsed so that each source gets its own wildcards and escapes.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(pub Vec<Token>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Char(char),
    /// `_`
    One,
    /// `%`
    Any,
}

impl Pattern {
    /// Parses a pattern. Returns `None` if it ends in its escape, which is an error for the local operator to raise.
    pub fn parse(text: &str, escape: char) -> Option<Self> {
        let (mut chars, mut tokens) = (text.chars(), Vec::new());
        while let Some(next) = chars.next() {
            tokens.push(match next {
                _ if next == escape => Token::Char(chars.next()?),
                '_' => Token::One,
                '%' => Token::Any,
                _ => Token::Char(next),
            });
        }
        Some(Self(tokens))
    }

    pub fn exactly(text: &str) -> Self {
        Self(text.chars().map(Token::Char).collect())
    }

    pub fn starting(prefix: &str) -> Self {
        Self(prefix.chars().map(Token::Char).chain([Token::Any]).collect())
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> String {
        self.0.iter().map_while(|token| if let Token::Char(c) = token { Some(*c) } else { None }).collect()
    }

    /// A pattern that matches at least as much, whatever a source counts as one character.
    pub fn loosened(&self) -> Self {
        Self(self.0.iter().map(|token| if *token == Token::One { Token::Any } else { *token }).collect())
    }

    /// A pattern that the rough lower case of a text matches whenever the text matches this one
    /// in any case. `İ`, `ı`, the Kelvin sign and `ſ` change case into ASCII's i, k and s.
    pub fn case_blind(&self) -> Self {
        let blind = |token: &Token| match *token {
            Token::Char(c) if c.is_ascii() && !"iksIKS".contains(c) => Token::Char(c.to_ascii_lowercase()),
            _ => Token::Any,
        };
        let mut tokens: Vec<Token> = self.0.iter().map(blind).collect();
        tokens.dedup_by(|a, b| *a == Token::Any && *b == Token::Any);
        Self(tokens)
    }

    /// Writes the pattern for `LIKE ... ESCAPE '!'`. `special` lists what else the source reads as a wildcard.
    pub fn like(&self, special: &str) -> String {
        self.spell('_', '%', |c, out| {
            if "!_%".contains(c) || special.contains(c) {
                out.push('!');
            }
            out.push(c);
        })
    }

    pub fn glob(&self) -> String {
        self.spell('?', '*', |c, out| if "?*[".contains(c) { out.extend(['[', c, ']']) } else { out.push(c) })
    }

    fn spell(&self, one: char, any: char, write: impl Fn(char, &mut String)) -> String {
        let mut out = String::new();
        for token in &self.0 {
            match *token {
                Token::Char(c) => write(c, &mut out),
                Token::One => out.push(one),
                Token::Any => out.push(any),
            }
        }
        out
    }
}
