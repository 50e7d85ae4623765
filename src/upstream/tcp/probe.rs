//! Asking a database that listens whether it has finished starting. Only a client of that database leads to a probe.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// No more than this is read of an answer.
const LONGEST_ANSWER: u64 = 16 * 1024;

/// The codes that follow the length in the first packet of a Postgres client.
const POSTGRES_VERSION_3: u32 = 3 << 16;
const POSTGRES_SSL_REQUEST: u32 = 80_877_103;
const POSTGRES_GSS_REQUEST: u32 = 80_877_104;
/// Postgres refuses a longer first packet.
const POSTGRES_LONGEST_STARTUP: u32 = 10_000;
/// Postgres says that it is starting before it looks at the user, so the name need not exist.
const POSTGRES_PARAMETERS: &[u8] = b"user\0postgres\0application_name\0idlewake\0\0";
/// The field of an error that holds the code `cannot_connect_now`.
const POSTGRES_CANNOT_CONNECT_NOW: &[u8] = b"C57P03";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Probe<'a> {
    Postgres,
    /// Redis tells only those who have logged in that it is loading, so the client's own `login` command goes first.
    Redis {
        login: &'a [u8],
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ProbeAnswer {
    Ready,
    Loading,
    Unclear,
}

impl<'a> Probe<'a> {
    /// Returns `None` unless the client's first bytes are those of a protocol that we know.
    pub fn for_client(first_bytes: &'a [u8]) -> Option<Self> {
        if is_postgres(first_bytes) {
            return Some(Self::Postgres);
        }
        let mut rest = first_bytes;
        let word_count = redis_number(&mut rest, b'*')?;
        let name = redis_word(&mut rest)?;
        let logs_in = name.eq_ignore_ascii_case(b"AUTH") || name.eq_ignore_ascii_case(b"HELLO");
        if !logs_in {
            return Some(Self::Redis { login: &[] });
        }
        for _ in 1..word_count {
            if redis_word(&mut rest).is_none() {
                return Some(Self::Redis { login: &[] });
            }
        }
        Some(Self::Redis { login: &first_bytes[..first_bytes.len() - rest.len()] })
    }

    pub async fn ask(&self, app: TcpStream) -> io::Result<ProbeAnswer> {
        match self {
            Self::Postgres => ask_postgres(app).await,
            Self::Redis { login } => ask_redis(app, login).await,
        }
    }
}

fn is_postgres(first_bytes: &[u8]) -> bool {
    let ([length, code, ..], _) = first_bytes.as_chunks::<4>() else { return false };
    let length = u32::from_be_bytes(*length);
    match u32::from_be_bytes(*code) {
        POSTGRES_SSL_REQUEST | POSTGRES_GSS_REQUEST => length == 8,
        // The low half is the minor version.
        code => code & 0xffff_0000 == POSTGRES_VERSION_3 && (9..=POSTGRES_LONGEST_STARTUP).contains(&length),
    }
}

/// As for `pg_isready`, any answer but `cannot_connect_now` shows that the server is up.
async fn ask_postgres(mut app: TcpStream) -> io::Result<ProbeAnswer> {
    let length = 8 + POSTGRES_PARAMETERS.len() as u32;
    app.write_all(&[&length.to_be_bytes(), &POSTGRES_VERSION_3.to_be_bytes(), POSTGRES_PARAMETERS].concat()).await?;
    let mut answer = BufReader::new(app.take(LONGEST_ANSWER));
    if answer.read_u8().await? != b'E' {
        return Ok(ProbeAnswer::Ready);
    }
    let length = answer.read_u32().await?;
    let mut fields = Vec::new();
    answer.take(length.saturating_sub(4).into()).read_to_end(&mut fields).await?;
    let is_starting = fields.split(|byte| *byte == 0).any(|field| field == POSTGRES_CANNOT_CONNECT_NOW);
    Ok(if is_starting { ProbeAnswer::Loading } else { ProbeAnswer::Ready })
}

/// The answer to a login may have many lines, and none of them is one of these three.
async fn ask_redis(mut app: TcpStream, login: &[u8]) -> io::Result<ProbeAnswer> {
    app.write_all(&[login, b"*1\r\n$4\r\nPING\r\n"].concat()).await?;
    let mut lines = BufReader::new(app.take(LONGEST_ANSWER)).split(b'\n');
    let mut may_refuse_login = !login.is_empty();
    while let Some(line) = lines.next_segment().await? {
        if line.starts_with(b"+PONG") {
            return Ok(ProbeAnswer::Ready);
        }
        if line.starts_with(b"-LOADING") {
            return Ok(ProbeAnswer::Loading);
        }
        if line.starts_with(b"-") && !may_refuse_login {
            return Ok(ProbeAnswer::Unclear);
        }
        may_refuse_login = false;
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// Takes a line such as `*3` or `$5` from the front of `rest`.
fn redis_number(rest: &mut &[u8], mark: u8) -> Option<usize> {
    let line_end = rest.windows(2).position(|pair| pair == b"\r\n")?;
    let digits = rest[..line_end].strip_prefix(&[mark])?;
    let number = str::from_utf8(digits).ok()?.parse().ok()?;
    *rest = &rest[line_end + 2..];
    Some(number)
}

/// Takes a bulk string from the front of `rest`.
fn redis_word<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = redis_number(rest, b'$')?;
    let (word, after) = rest.split_at_checked(length)?;
    *rest = after.strip_prefix(b"\r\n")?;
    Some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_of_postgres_or_redis_leads_to_a_probe() {
        let postgres: [&[u8]; 4] = [
            b"\0\0\0\x08\x04\xd2\x16\x2f",
            b"\0\0\0\x08\x04\xd2\x16\x30",
            b"\0\0\0\x10\0\x03\0\0user\0a\0\0",
            b"\0\0\0\x10\0\x03\0\x02user\0a\0\0",
        ];
        for bytes in postgres {
            assert_eq!(Probe::for_client(bytes), Some(Probe::Postgres));
        }
        let cancel_request = b"\0\0\0\x10\x04\xd2\x16\x2e12345678";
        let others: [&[u8]; 7] = [
            b"",
            b"SSH-2.0-x\r\n",
            b"GET / HTTP/1.1\r\n",
            b"\x16\x03\x01\0\x05hello",
            b"* OK\r\n",
            b"*1\r\n$9",
            cancel_request,
        ];
        for bytes in others {
            assert_eq!(Probe::for_client(bytes), None);
        }
    }

    #[test]
    fn a_probe_of_redis_repeats_a_login_and_no_other_command() {
        let login = b"*2\r\n$4\r\nauth\r\n$4\r\na\r\nb\r\n";
        let increment = b"*2\r\n$4\r\nINCR\r\n$1\r\na\r\n";
        assert_eq!(Probe::for_client(&[&login[..], increment].concat()), Some(Probe::Redis { login }));
        assert_eq!(Probe::for_client(increment), Some(Probe::Redis { login: b"" }));
        assert_eq!(Probe::for_client(&login[..20]), Some(Probe::Redis { login: b"" }));
    }
}
