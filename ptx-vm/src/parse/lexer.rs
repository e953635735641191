//! Splits PTX text into tokens, with one token of lookahead.

use std::fmt;

use crate::error::LoadError;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Literal {
    Integer(u64),
    /// The bits of a `0f` literal.
    Single(u32),
    Double(f64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Token<'t> {
    /// A name, or an opcode with its modifiers.
    Word(&'t str),
    /// A word that starts with a dot, without the dot.
    Directive(&'t str),
    Literal(Literal),
    Quoted,
    Punctuation(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(word) => write!(f, "`{word}`"),
            Self::Directive(name) => write!(f, "`.{name}`"),
            Self::Literal(_) => f.write_str("a number"),
            Self::Quoted => f.write_str("a string"),
            Self::Punctuation(mark) => write!(f, "`{}`", mark.escape_debug()),
            Self::End => f.write_str("the end of the text"),
        }
    }
}

pub(crate) struct Lexer<'t> {
    rest: &'t str,
    next: Token<'t>,
    line: u32,
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str) -> Result<Self, LoadError> {
        let rest = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut lexer = Self {
            rest,
            next: Token::End,
            line: 1,
        };
        lexer.advance()?;
        Ok(lexer)
    }

    pub fn peek(&self) -> Token<'t> {
        self.next
    }

    /// The line of the token that [`peek`](Self::peek) shows.
    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn error(&self, message: impl Into<String>) -> LoadError {
        LoadError::new(self.line, message)
    }

    pub fn expected(&self, what: &str) -> LoadError {
        self.error(format!("expected {what}, found {}", self.next))
    }

    /// Consumes and returns the next token.
    pub fn advance(&mut self) -> Result<Token<'t>, LoadError> {
        self.skip_blanks()?;
        let following = self.scan()?;
        Ok(std::mem::replace(&mut self.next, following))
    }

    pub fn eat(&mut self, mark: char) -> Result<bool, LoadError> {
        self.eat_token(Token::Punctuation(mark))
    }

    pub fn eat_token(&mut self, token: Token<'_>) -> Result<bool, LoadError> {
        let found = self.next == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn expect(&mut self, mark: char) -> Result<(), LoadError> {
        if self.eat(mark)? {
            Ok(())
        } else {
            Err(self.expected(&format!("`{mark}`")))
        }
    }

    pub fn word(&mut self) -> Result<&'t str, LoadError> {
        match self.next {
            Token::Word(word) => self.advance().map(|_| word),
            _ => Err(self.expected("a name")),
        }
    }

    /// A number, which may be negative.
    pub fn literal(&mut self) -> Result<Literal, LoadError> {
        let negative = self.eat('-')?;
        let Token::Literal(literal) = self.next else {
            return Err(self.expected("a number"));
        };
        self.advance()?;
        Ok(match literal {
            Literal::Integer(value) if negative => Literal::Integer(value.wrapping_neg()),
            Literal::Single(bits) if negative => Literal::Single(bits ^ 1 << 31),
            Literal::Double(value) if negative => Literal::Double(-value),
            _ => literal,
        })
    }

    pub fn integer(&mut self) -> Result<u64, LoadError> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.error("expected an integer")),
        }
    }

    /// The `+4`, `+-4` or `-4` after a name, or zero.
    pub fn displacement(&mut self) -> Result<u64, LoadError> {
        if self.eat('+')? || self.next == Token::Punctuation('-') {
            self.integer()
        } else {
            Ok(0)
        }
    }

    /// Skips up to and including a mark.
    pub fn skip_past(&mut self, mark: char) -> Result<(), LoadError> {
        while self.next != Token::End && self.next != Token::Punctuation(mark) {
            self.advance()?;
        }
        self.expect(mark)
    }

    /// Skips a directive that ends with its line.
    pub fn skip_line(&mut self) -> Result<(), LoadError> {
        self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
        self.advance().map(drop)
    }

    fn take(&mut self, len: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    fn skip_blanks(&mut self) -> Result<(), LoadError> {
        loop {
            let len = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => {
                    self.rest[2..]
                        .find("*/")
                        .ok_or_else(|| self.error("unclosed comment"))?
                        + 4
                }
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                _ => return Ok(()),
            };
            self.line += self.take(len).bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
    }

    fn scan(&mut self) -> Result<Token<'t>, LoadError> {
        let Some(first) = self.rest.chars().next() else {
            return Ok(Token::End);
        };
        Ok(match first {
            '.' => Token::Directive(&self.take(self.word_len(false))[1..]),
            'a'..='z' | 'A'..='Z' | '_' | '$' | '%' => Token::Word(self.take(self.word_len(true))),
            '0'..='9' => {
                let text = self.take(self.number_len());
                let invalid = || self.error(format!("`{text}` is not a valid number"));
                Token::Literal(parse_number(text).ok_or_else(invalid)?)
            }
            '"' => {
                let len = self.rest[1..]
                    .find('"')
                    .ok_or_else(|| self.error("unclosed string"))?;
                self.line += self.take(len + 2).matches('\n').count() as u32;
                Token::Quoted
            }
            _ => {
                self.take(first.len_utf8());
                Token::Punctuation(first)
            }
        })
    }

    fn word_len(&self, with_dots: bool) -> usize {
        let mut len = 1;
        loop {
            len += match self.rest.as_bytes()[len..] {
                [b':', b':', ..] => 2,
                [b'.', ..] if with_dots => 1,
                [byte, ..] if byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' => 1,
                _ => return len,
            };
        }
    }

    fn number_len(&self) -> usize {
        let len = self.word_len(true);
        let (head, tail) = self.rest.split_at(len);
        let is_decimal = |digits: &str| digits.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        if head.strip_suffix(['e', 'E']).is_some_and(is_decimal) && tail.starts_with(['+', '-']) {
            len + 1 + tail[1..].bytes().take_while(u8::is_ascii_digit).count()
        } else {
            len
        }
    }
}

fn parse_number(text: &str) -> Option<Literal> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()
    };
    Some(match text.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            Literal::Single(integer(&text[2..], 16)? as u32)
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            Literal::Double(f64::from_bits(integer(&text[2..], 16)?))
        }
        [b'0', b'x' | b'X', ..] => Literal::Integer(integer(&text[2..], 16)?),
        [b'0', b'b' | b'B', ..] => Literal::Integer(integer(&text[2..], 2)?),
        _ if text.contains(['.', 'e', 'E']) => Literal::Double(text.parse().ok()?),
        [b'0', ..] => Literal::Integer(integer(text, 8)?),
        _ => Literal::Integer(integer(text, 10)?),
    })
}
