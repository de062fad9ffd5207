//! `linkwire run`.

use crate::rig::{Linkwire, Sql};

#[test]
fn a_script_runs_however_it_was_saved() {
    let script = "/* made by hand\nGO\n*/\nSET ANSI_NULLS ON\nGO\nCREATE OR ALTER PROCEDURE greet @who nvarchar(20) AS\n  PRINT 'starting';\n  SELECT N'héllo ' + @who AS words;\n go \n\nEXEC greet N'東京'\nGO -- the end";
    let windows = script.replace('\n', "\r\n");
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let linkwire = Linkwire::start();
    for saved in [script.into(), format!("\u{feff}{windows}").into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        assert_eq!(linkwire.run_script(saved), (true, "words\nhéllo 東京\nnotice: starting\n".into()));
    }
}

#[test]
fn an_error_is_reported_with_its_line_and_ends_the_script() {
    let linkwire = Linkwire::start();
    let cases = [
        (
            "CREATE TABLE t (n int);\nINSERT INTO t VALUES (1);\n\nSELECT 1 / (n - 1) FROM t;\nGO\nINSERT INTO t VALUES (2);",
            "line 4: SQLSTATE 22012",
        ),
        ("INSERT INTO t VALUES (3)\nGO\nSELECT 1\nFROM t WHERE ) n", "line 4: syntax error"),
        ("SELECT 1\nGO\n\nDECLARE @n int\nSET @n = 1\nSELECT * FROM missing\nGO", "line 6: SQLSTATE 42P01"),
        (
            "CREATE PROC p AS\nPRINT 1\n;THROW 50001, 'no', 1\nGO\nPRINT 2\nEXEC p",
            "line 6, in procedure p, line 3: SQLSTATE P0001: no",
        ),
        ("BEGIN TRAN\nGO\nINSERT INTO t VALUES (4)", "without committing"),
        ("\nCOPY t FROM STDIN", "line 2: COPY with STDIN"),
    ];
    for (script, words) in cases {
        let (succeeded, printed) = linkwire.run_script(script);
        assert!(!succeeded && printed.contains("script.sql") && printed.contains(words), "{script}\n{printed}");
    }
    assert_eq!(linkwire.connect().rows("SELECT * FROM t"), ["1"]);
}
