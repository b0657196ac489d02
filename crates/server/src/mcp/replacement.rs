//! Replaces text in a file's bytes, and leaves every other byte as it was.
//!
//! A model cannot see line ends or encodings, so its text matches whichever the file has, and is written in them.

use std::ops::Range;

/// Of the lines that a message lists.
const MAX_LISTED_LINES: usize = 10;

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16 {
        big_endian: bool,
    },
    /// Each byte is read as one character, as in Latin-1, so that it is written back unchanged.
    Unknown,
}

impl Encoding {
    /// A byte order mark stays in the text.
    fn decode(bytes: &[u8]) -> (Self, String) {
        if let Ok(text) = str::from_utf8(bytes) {
            return (Self::Utf8, text.to_owned());
        }
        if let (pairs @ [mark @ ([0xfe, 0xff] | [0xff, 0xfe]), ..], []) = bytes.as_chunks() {
            let big_endian = mark[0] == 0xfe;
            let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
            if let Ok(text) = char::decode_utf16(pairs.iter().copied().map(unit)).collect() {
                return (Self::Utf16 { big_endian }, text);
            }
        }
        (Self::Unknown, bytes.iter().copied().map(char::from).collect())
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Utf16 { big_endian: true } => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf16 { big_endian: false } => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Unknown => text.chars().map(|character| character as u8).collect(),
        }
    }
}

/// A text with LF for every line end, and the way back to offsets in the original.
struct Normalized {
    text: String,
    /// Offsets in `text` of the line ends that were CRLF.
    crlf: Vec<usize>,
    /// Its lines end in CR alone.
    has_only_cr: bool,
}

impl Normalized {
    fn new(original: &str) -> Self {
        let crlf = original.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier).collect();
        let has_only_cr = original.contains('\r') && !original.contains('\n');
        Self { text: original.replace(if has_only_cr { "\r" } else { "\r\n" }, "\n"), crlf, has_only_cr }
    }

    fn original_offset(&self, offset: usize) -> usize {
        offset + self.crlf.partition_point(|&at| at < offset)
    }

    fn line_of(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }

    /// How the line that ends at `offset` ends in the original.
    fn line_end(&self, offset: Option<usize>) -> &'static str {
        match offset {
            _ if self.has_only_cr => "\r",
            Some(offset) if self.crlf.binary_search(&offset).is_ok() => "\r\n",
            _ => "\n",
        }
    }
}

pub(super) struct Replaced {
    pub(super) bytes: Vec<u8>,
    pub(super) count: usize,
    /// Of the first replacement, from 1.
    pub(super) line: usize,
}

/// An error tells a model what to send instead. The result has at most `max_bytes`.
pub(super) fn replace(bytes: &[u8], old: &str, new: &str, all: bool, max_bytes: usize) -> Result<Replaced, String> {
    let (encoding, original) = Encoding::decode(bytes);
    let file = Normalized::new(&original);
    let normalized = |text: &str| {
        let text = text.replace("\r\n", "\n");
        if file.has_only_cr { text.replace('\r', "\n") } else { text }
    };
    let (old, new) = (normalized(old), normalized(new));
    if old.is_empty() {
        return Err("old_text is empty; to make or replace a whole file, call write_file".into());
    } else if old == new {
        return Err("old_text and new_text are the same, apart from line ends, which the file keeps".into());
    }
    let found = find(&file, &old, all).map_err(|problem| match encoding {
        Encoding::Unknown if !old.is_ascii() => format!("{problem}. The file is not UTF-8: match ASCII text alone"),
        _ if original.contains('\0') => format!("{problem}. The file is binary, or UTF-16 with no byte order mark"),
        _ => problem,
    })?;
    // A character that matched has a known byte. Any other could be written in the wrong encoding.
    if matches!(encoding, Encoding::Unknown) && new.chars().any(|it| !it.is_ascii() && !old.contains(it)) {
        return Err(
            "the file is neither UTF-8 nor UTF-16, so new_text can add only ASCII: convert it with iconv".into()
        );
    }
    let too_large = || format!("the file would be over {} MiB", max_bytes >> 20);
    let (mut edited, mut copied) = (String::new(), 0);
    let last_line_end = file.text.rfind('\n');
    let mut line_ends = file.text.match_indices('\n').map(|(at, _)| at).peekable();
    for range in &found {
        while line_ends.next_if(|&at| at < range.start).is_some() {}
        edited += &original[copied..file.original_offset(range.start)];
        edited += &new.replace('\n', file.line_end(line_ends.peek().copied().or(last_line_end)));
        copied = file.original_offset(range.end);
        if edited.len() > 2 * max_bytes {
            return Err(too_large());
        }
    }
    let bytes = encoding.encode(&(edited + &original[copied..]));
    let line = found.first().map_or(1, |first| file.line_of(first.start));
    if bytes.len() > max_bytes { Err(too_large()) } else { Ok(Replaced { bytes, count: found.len(), line }) }
}

fn find(file: &Normalized, old: &str, all: bool) -> Result<Vec<Range<usize>>, String> {
    let mut starts: Vec<_> = file.text.match_indices(old).map(|(at, _)| at).collect();
    // `aa` is in `aaa` twice, though the two overlap.
    if !all && starts.len() == 1 {
        starts.extend(file.text.rfind(old).filter(|last| *last != starts[0]));
    }
    if starts.is_empty() {
        return Err(format!("old_text was not found{}", nearest(&file.text, old)));
    } else if starts.len() > 1 && !all {
        let lines: Vec<_> = starts.iter().take(MAX_LISTED_LINES).map(|&at| file.line_of(at).to_string()).collect();
        let (count, lines) = (starts.len(), lines.join(", "));
        let more = if count > MAX_LISTED_LINES { " and more" } else { "" };
        return Err(format!(
            "old_text matches {count} times, at lines {lines}{more}: add the text around one, or set replace_all"
        ));
    }
    Ok(starts.into_iter().map(|at| at..at + old.len()).collect())
}

/// Where the model should look. Most misses differ from the file in white space or in a later line.
fn nearest(text: &str, old: &str) -> String {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let line_with = |wanted: String| {
        let at = squeezed(text).find(&wanted).filter(|_| !wanted.is_empty())?;
        let mut seen = 0;
        let holds_it = |line: &str| {
            seen += squeezed(line).len();
            seen > at
        };
        text.lines().position(holds_it).map(|index| index + 1)
    };
    let first_line = old.lines().map(squeezed).find(|line| !line.is_empty()).unwrap_or_default();
    match (line_with(squeezed(old)), line_with(first_line)) {
        (Some(line), _) => format!(", but line {line} has it with other spaces or tabs: copy them from read_file"),
        (_, Some(line)) => format!(", though its first line is at line {line}: read the file from there again"),
        _ => ": read the file again, and copy the text exactly".to_owned(),
    }
}
